package client_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/genproto/googleapis/bytestream"
	"google.golang.org/grpc"

	"github.com/tollgate-ci/tollgate/cas"
	"github.com/tollgate-ci/tollgate/cas/client"
	"github.com/tollgate-ci/tollgate/cas/server"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve starts our own server, with the smallest limit on messages that peers have.
func serve(t *testing.T, options ...grpc.ServerOption) string {
	store, err := cas.Open(t.TempDir(), cas.Options{})
	check(t, err)
	g := grpc.NewServer(append(options, grpc.MaxRecvMsgSize(2<<20), grpc.MaxSendMsgSize(2<<20), grpc.WaitForHandlers(true))...)
	server.Register(g, server.Options{Store: store})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	go func() { _ = g.Serve(listener) }() // It ends with Stop.
	t.Cleanup(func() { g.Stop(); store.Close() })
	return "grpc://" + listener.Addr().String() + "/a/b"
}

func dial(t *testing.T, address string) *client.Client {
	c, err := client.Dial(address, client.Options{})
	check(t, err)
	t.Cleanup(c.Close)
	return c
}

func random(size int) client.Blob {
	data := make([]byte, size)
	rand.Read(data)
	return client.Blob{Digest: cas.Sum(data), Data: data}
}

func TestRoundTrip(t *testing.T) {
	address := os.Getenv("TOLLGATE_TEST_CACHE")
	if address == "" {
		address = serve(t)
	}
	c, absent, large := dial(t, address), random(9).Digest, random(3<<20).Digest
	blobs := []client.Blob{random(0), random(1 << 20), random(3<<20 + 1), random(700 << 10), random(700 << 10), random(700 << 10)}
	for range 300 {
		blobs = append(blobs, random(20))
	}
	digests := []cas.Digest{absent, large}
	for i, b := range blobs {
		if digests = append(digests, b.Digest); i == 2 || i == 3 {
			blobs[i] = client.Blob{Digest: b.Digest, Path: filepath.Join(t.TempDir(), "blob")}
			check(t, os.WriteFile(blobs[i].Path, b.Data, 0o600))
		}
	}
	check(t, c.Upload(t.Context(), blobs...))
	got, err := c.Download(t.Context(), digests...)
	check(t, err)
	for _, b := range blobs {
		if data, ok := got[b.Digest]; !ok || cas.Sum(data) != b.Digest || len(got) != len(blobs) {
			t.Fatalf("blob %s is not among the %d downloaded", b.Digest, len(got))
		}
	}
	if _, err := c.Result(t.Context(), absent); !errors.Is(err, cas.ErrNotFound) {
		t.Errorf("an absent result: %v", err)
	}
	check(t, c.SetResult(t.Context(), absent, &repb.ActionResult{OutputFiles: []*repb.OutputFile{{Path: "out", Digest: client.ToProto(blobs[1].Digest)}}}))
	result, err := c.Result(t.Context(), absent)
	check(t, err)
	if d, err := client.FromProto(result.GetOutputFiles()[0].GetDigest()); err != nil || d != blobs[1].Digest {
		t.Errorf("the result names %s: %v", d, err)
	}
}

func TestUploadSendsOnlyWhatIsMissingAndReportsEachRefusal(t *testing.T) {
	var sent atomic.Int64
	c := dial(t, serve(t, grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		batch, _ := request.(*repb.BatchUpdateBlobsRequest)
		sent.Add(int64(len(batch.GetRequests())))
		return handle(ctx, request)
	})))
	a, b := random(10), random(10)
	check(t, errors.Join(c.Upload(t.Context(), a, a), c.Upload(t.Context(), a, b)))
	if sent.Load() != 2 {
		t.Errorf("%d blobs were sent, want 2", sent.Load())
	}
	for _, size := range []int{10, 2 << 20} {
		wrong := random(size)
		if wrong.Data[0]++; c.Upload(t.Context(), a, wrong) == nil {
			t.Errorf("a wrong blob of %d bytes was accepted", size)
		}
	}
}

// spoiler alters what a server streams.
type spoiler struct {
	grpc.ServerStream
	spoil func([]byte) []byte
}

func (s spoiler) SendMsg(m any) error {
	if chunk, ok := m.(*bytestream.ReadResponse); ok {
		m = &bytestream.ReadResponse{Data: s.spoil(bytes.Clone(chunk.GetData()))}
	}
	return s.ServerStream.SendMsg(m)
}

func TestReadRefusesALie(t *testing.T) {
	for name, spoil := range map[string]func([]byte) []byte{
		"flipped": func(data []byte) []byte { data[0]++; return data },
		"short":   func(data []byte) []byte { return data[1:] },
		"long":    func(data []byte) []byte { return append(data, 0) },
	} {
		c := dial(t, serve(t, grpc.StreamInterceptor(func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			return handle(service, spoiler{stream, spoil})
		})))
		b := random(100)
		check(t, c.Upload(t.Context(), b))
		if err := c.Read(t.Context(), b.Digest, io.Discard); !errors.Is(err, client.ErrMismatch) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// Dial makes no connection, so no address here is ever reached.
func TestDial(t *testing.T) {
	for _, tc := range []struct {
		address string
		options client.Options
		refusal string
	}{
		{"grpc://127.0.0.1:1/a/b", client.Options{Token: "secret"}, ""},
		{"grpc://[::1]:1", client.Options{Token: "secret"}, ""},
		{"grpc://localhost:1", client.Options{Token: "secret"}, ""},
		{"grpc://cache.invalid:1", client.Options{}, ""},
		{"grpcs://cache.invalid:1", client.Options{Token: "secret"}, ""},
		{"grpc://cache.invalid:1", client.Options{Token: "secret"}, "in the clear"},
		{"grpc://localhost.invalid:1", client.Options{Token: "secret"}, "in the clear"},
		{"grpc://127.0.0.1:1", client.Options{Token: "secret\n"}, "printable"},
		{"grpc://me:secret@127.0.0.1:1", client.Options{}, "no user"},
		{"127.0.0.1:1", client.Options{}, "not an address"},
		{"grpc://127.0.0.1:65536", client.Options{}, "port"},
		{"grpc://127.0.0.1:1/a/blobs", client.Options{}, "reserves"},
		{"grpcs://127.0.0.1:1", client.Options{CAFile: os.DevNull}, "no certificate"},
	} {
		c, err := client.Dial(tc.address, tc.options)
		if err == nil {
			c.Close()
		}
		if (err == nil) != (tc.refusal == "") || err != nil && (!strings.Contains(err.Error(), tc.refusal) || strings.Contains(err.Error(), "secret")) {
			t.Errorf("%s: got %v, want %q", tc.address, err, tc.refusal)
		}
	}
}
