package remote

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tollgate-ci/tollgate/cas/client"
)

const (
	greetWait = 5 * time.Second
	// silenceWait is how long a service may leave a question unanswered while it has a job.
	silenceWait = 15 * time.Second
	// transferWait bounds an upload or a download.
	transferWait = 10 * time.Minute
	// resumes is how often a broken stream of updates is taken up again.
	resumes = 2
)

// Executor is one Execution service.
type Executor struct {
	Address string
	client  *client.Client
	silence time.Duration
}

// Dial prepares to use the service at an address. It connects when first used.
func Dial(address string, o client.Options) (*Executor, error) {
	c, err := client.Dial(address, o)
	return &Executor{address, c, silenceWait}, err
}

// Close drops the connection.
func (x *Executor) Close() { x.client.Close() }

// Prepare checks that the service executes, and sends what jobs will share.
func (x *Executor) Prepare(ctx context.Context, shared ...client.Blob) error {
	able, err := x.greet(ctx, greetWait)
	if err != nil {
		return err
	} else if !able.GetExecutionCapabilities().GetExecEnabled() {
		return errors.New("it does not offer execution; start it with --execute")
	}
	return x.upload(ctx, shared)
}

func (x *Executor) greet(ctx context.Context, wait time.Duration) (*repb.ServerCapabilities, error) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	return repb.NewCapabilitiesClient(x.client.Conn()).GetCapabilities(ctx, &repb.GetCapabilitiesRequest{InstanceName: x.client.Instance()})
}

var errSilent = errors.New("it stopped answering")

// watch gives up on a service that is frozen or cut off, whose streams look just
// like those of a long job. It asks with a call, since servers punish frequent
// pings. A refusal is an answer: a service that is stopping may yet finish the job.
func (x *Executor) watch(ctx context.Context, giveUp context.CancelCauseFunc) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(x.silence / 3):
		}
		if _, err := x.greet(ctx, x.silence); status.Code(err) == codes.DeadlineExceeded {
			giveUp(errSilent)
		}
	}
}

func (x *Executor) upload(ctx context.Context, blobs []client.Blob) error {
	ctx, cancel := context.WithTimeout(ctx, transferWait)
	defer cancel()
	return x.client.Upload(ctx, blobs...)
}

// Execute runs a job to a clean exit, and writes each of its outputs to the writer
// at the same index. It calls started, once, when the job leaves the service's queue.
func (x *Executor) Execute(ctx context.Context, j Job, started func(), outputs ...io.Writer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go x.watch(ctx, cancel)
	if err := x.execute(ctx, j, started, outputs); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

func (x *Executor) execute(ctx context.Context, j Job, started func(), outputs []io.Writer) error {
	action, blobs, err := j.encode()
	if err == nil {
		err = x.upload(ctx, blobs)
	}
	if err != nil {
		return err
	}
	result, err := x.follow(ctx, action, j.Timeout, started)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, transferWait)
	defer cancel()
	if result.GetExitCode() != 0 {
		stderr := bytes.NewBuffer(result.GetStderrRaw())
		if d := result.GetStderrDigest(); stderr.Len() == 0 && d.GetSizeBytes() < 4<<10 {
			_ = x.read(ctx, d, stderr) // The exit code says enough.
		}
		return fmt.Errorf("its program exited with %d: %s", result.GetExitCode(), bytes.TrimSpace(stderr.Bytes()))
	}
	for i, name := range j.Outputs {
		at := slices.IndexFunc(result.GetOutputFiles(), func(f *repb.OutputFile) bool { return f.GetPath() == name })
		if at < 0 {
			return fmt.Errorf("it returned no %s", name)
		} else if err := x.read(ctx, result.GetOutputFiles()[at].GetDigest(), outputs[i]); err != nil {
			return err
		}
	}
	return nil
}

func (x *Executor) read(ctx context.Context, d *repb.Digest, w io.Writer) error {
	digest, err := client.FromProto(d)
	if err != nil || digest.Size == 0 {
		return err
	}
	return x.client.Read(ctx, digest, w)
}

// follow starts an action and waits for its result. The wait is bounded from the
// time that it starts; until then the caller bounds it.
func (x *Executor) follow(ctx context.Context, action *repb.Digest, timeout time.Duration, started func()) (*repb.ActionResult, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	service := repb.NewExecutionClient(x.client.Conn())
	var overdue *time.Timer
	var op *longrunningpb.Operation
	var updates grpc.ServerStreamingClient[longrunningpb.Operation]
	updates, err := service.Execute(ctx, &repb.ExecuteRequest{InstanceName: x.client.Instance(), ActionDigest: action, SkipCacheLookup: true})
	for tries := 0; err == nil && !op.GetDone(); {
		next, broken := updates.Recv()
		if broken != nil {
			if tries++; op == nil || tries > resumes || ctx.Err() != nil {
				return nil, cmp.Or(context.Cause(ctx), broken)
			}
			updates, err = service.WaitExecution(ctx, &repb.WaitExecutionRequest{Name: op.GetName()})
			continue
		}
		var progress repb.ExecuteOperationMetadata
		if op = next; overdue == nil && op.GetMetadata().UnmarshalTo(&progress) == nil && progress.GetStage() == repb.ExecutionStage_EXECUTING {
			overdue = time.AfterFunc(timeout+time.Minute, func() { cancel(errors.New("it is past the action's timeout")) })
			defer overdue.Stop()
			started()
		}
	}
	// A failure comes by one of three ways: the call, the operation, or the response.
	var response repb.ExecuteResponse
	if err = cmp.Or(err, status.ErrorProto(op.GetError())); err == nil {
		err = cmp.Or(op.GetResponse().UnmarshalTo(&response), status.ErrorProto(response.GetStatus()))
	}
	return response.GetResult(), err
}
