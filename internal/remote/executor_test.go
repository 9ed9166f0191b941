package remote

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tollgate-ci/tollgate/cas"
	"github.com/tollgate-ci/tollgate/cas/client"
)

// stuck is a service that has every blob, and never finishes a job.
type stuck struct {
	repb.UnimplementedExecutionServer
	repb.UnimplementedContentAddressableStorageServer
	busy atomic.Bool
	// asked answers questions about its capabilities once it has a job.
	asked func(context.Context) error
}

func (s *stuck) GetCapabilities(ctx context.Context, _ *repb.GetCapabilitiesRequest) (*repb.ServerCapabilities, error) {
	if s.busy.Load() {
		return nil, s.asked(ctx)
	}
	return &repb.ServerCapabilities{CacheCapabilities: &repb.CacheCapabilities{DigestFunctions: []repb.DigestFunction_Value{repb.DigestFunction_SHA256}}}, nil
}

func (*stuck) FindMissingBlobs(context.Context, *repb.FindMissingBlobsRequest) (*repb.FindMissingBlobsResponse, error) {
	return &repb.FindMissingBlobsResponse{}, nil
}

func (s *stuck) Execute(_ *repb.ExecuteRequest, stream grpc.ServerStreamingServer[longrunningpb.Operation]) error {
	s.busy.Store(true)
	<-stream.Context().Done()
	return nil
}

func (s *stuck) run(ctx context.Context, t *testing.T, silence time.Duration) error {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	g := grpc.NewServer()
	repb.RegisterCapabilitiesServer(g, s)
	repb.RegisterContentAddressableStorageServer(g, s)
	repb.RegisterExecutionServer(g, s)
	go func() { _ = g.Serve(listener) }()
	defer g.Stop()
	x, err := Dial("grpc://"+listener.Addr().String(), client.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer x.Close()
	x.silence = silence
	program := []byte("program")
	return x.Execute(ctx, Job{Program: client.Blob{Digest: cas.Sum(program), Data: program}, Timeout: time.Hour}, func() {})
}

func TestFrozenServiceIsGivenUp(t *testing.T) {
	t.Parallel()
	s := &stuck{asked: func(context.Context) error { <-t.Context().Done(); return nil }}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := s.run(ctx, t, 300*time.Millisecond); !errors.Is(err, errSilent) {
		t.Fatal(err)
	}
}

func TestServiceThatRefusesQuestionsKeepsItsJob(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	errAskedAgain := errors.New("asked again after a refusal")
	var questions atomic.Int32
	s := &stuck{asked: func(context.Context) error {
		if questions.Add(1) == 2 {
			cancel(errAskedAgain)
		}
		return status.Error(codes.Unavailable, "stopping")
	}}
	if err := s.run(ctx, t, 4*time.Second); !errors.Is(err, errAskedAgain) {
		t.Fatal(err)
	}
}
