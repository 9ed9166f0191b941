package server

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"path/filepath"
	"slices"
	"testing"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"github.com/klauspost/compress/zstd"
	"google.golang.org/genproto/googleapis/bytestream"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tollgate-ci/tollgate/cas"
)

const (
	small = 1000
	large = 2_500_000 // a file of its own, and several messages
)

// peer is a plain gRPC client of one server.
type peer struct {
	repb.CapabilitiesClient
	repb.ContentAddressableStorageClient
	repb.ActionCacheClient
	bytestream.ByteStreamClient
	t      *testing.T
	ctx    context.Context
	dir    string
	server *Server // nil for another process
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func wantCode(t *testing.T, err error, want codes.Code) {
	t.Helper()
	if status.Code(err) != want {
		t.Fatalf("got %v, want %s", err, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

func serve(t *testing.T, storeBytes int64, o Options, extra ...grpc.ServerOption) *peer {
	dir := t.TempDir()
	o.Store = must(cas.Open(dir, cas.Options{MaxBytes: storeBytes}))
	g := grpc.NewServer(slices.Concat(GRPCOptions(), extra, []grpc.ServerOption{grpc.WaitForHandlers(true)})...)
	s, l := Register(g, o), must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = g.Serve(l) }()
	t.Cleanup(func() {
		g.Stop()
		s.Close()
		o.Store.Close()
	})
	p := dial(t, l.Addr().String(), dir)
	p.server = s
	return p
}

func dial(t *testing.T, address, dir string) *peer {
	conn := must(grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()))
	t.Cleanup(func() { conn.Close() })
	return &peer{
		repb.NewCapabilitiesClient(conn), repb.NewContentAddressableStorageClient(conn), repb.NewActionCacheClient(conn),
		bytestream.NewByteStreamClient(conn), t, t.Context(), dir, nil,
	}
}

// blobOf is reproducible, and compresses to about half.
func blobOf(n, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8), byte(n >> 16)}).Read(data)
	for i := range data {
		data[i] &= 0x0f
	}
	return data
}

func digestOf(data []byte) *repb.Digest {
	return &repb.Digest{Hash: cas.Sum(data).Hash.String(), SizeBytes: int64(len(data))}
}

func encode(m proto.Message) []byte { return must(proto.Marshal(m)) }

func zip(data []byte) []byte { return zstd.EncodeTo(nil, data) }

func unzip(data []byte) []byte { return must(zstd.DecodeTo(nil, data)) }

func plain(data []byte) string { return "blobs/" + cas.Sum(data).String() }

func zipped(data []byte) string { return "compressed-blobs/zstd/" + cas.Sum(data).String() }

func (p *peer) files(pattern string) []string {
	return must(filepath.Glob(filepath.Join(p.dir, pattern)))
}

// update returns the code of each item.
func (p *peer) update(items ...*repb.BatchUpdateBlobsRequest_Request) (got []codes.Code, err error) {
	resp, err := p.BatchUpdateBlobs(p.ctx, &repb.BatchUpdateBlobsRequest{Requests: items})
	for _, r := range resp.GetResponses() {
		got = append(got, codes.Code(r.GetStatus().GetCode()))
	}
	return got, err
}

func item(data []byte) *repb.BatchUpdateBlobsRequest_Request {
	return &repb.BatchUpdateBlobsRequest_Request{Digest: digestOf(data), Data: data}
}

func (p *peer) put(blobs ...[]byte) {
	p.t.Helper()
	for _, data := range blobs {
		if got, err := p.update(item(data)); err != nil || got[0] != codes.OK {
			p.t.Fatalf("upload: %v, %v", got, err)
		}
	}
}

func (p *peer) has(data []byte) bool {
	resp := must(p.FindMissingBlobs(p.ctx, &repb.FindMissingBlobsRequest{BlobDigests: []*repb.Digest{digestOf(data)}}))
	return len(resp.GetMissingBlobDigests()) == 0
}

// send starts a write and leaves it open.
func (p *peer) send(ctx context.Context, name string, offset int64, data []byte, finish bool) (bytestream.ByteStream_WriteClient, error) {
	stream, err := p.Write(ctx)
	for more := err == nil; more; {
		n := min(len(data), 64<<10)
		more = n < len(data)
		if stream.Send(&bytestream.WriteRequest{ResourceName: name, WriteOffset: offset, Data: data[:n], FinishWrite: finish && !more}) != nil {
			break // the response says why
		}
		name, offset, data = "", offset+int64(n), data[n:]
	}
	return stream, err
}

func (p *peer) write(name string, offset int64, data []byte) (int64, error) {
	stream, err := p.send(p.ctx, name, offset, data, true)
	if err != nil {
		return 0, err
	}
	resp, err := stream.CloseAndRecv()
	return resp.GetCommittedSize(), err
}

func (p *peer) wantWrite(name string, offset int64, data []byte, committed int) {
	p.t.Helper()
	if got, err := p.write(name, offset, data); err != nil || got != int64(committed) {
		p.t.Fatalf("write of %s committed %d, %v; want %d", name, got, err, committed)
	}
}

func (p *peer) status(name string) *bytestream.QueryWriteStatusResponse {
	return must(p.QueryWriteStatus(p.ctx, &bytestream.QueryWriteStatusRequest{ResourceName: name}))
}

// hold leaves a write open once the server has taken some of data.
func (p *peer) hold(name string, data []byte) (bytestream.ByteStream_WriteClient, context.CancelFunc) {
	ctx, cancel := context.WithCancel(p.ctx)
	stream := must(p.send(ctx, name, 0, data, false))
	eventually(p.t, "data arrives", func() bool { return p.status(name).GetCommittedSize() > 0 })
	return stream, cancel
}

// read returns what arrived, even with an error.
func (p *peer) read(name string, offset, limit int64) (data []byte, err error) {
	stream, err := p.Read(p.ctx, &bytestream.ReadRequest{ResourceName: name, ReadOffset: offset, ReadLimit: limit})
	for err == nil {
		var resp *bytestream.ReadResponse
		resp, err = stream.Recv()
		data = append(data, resp.GetData()...)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data, err
}

func (p *peer) wantBlob(want []byte) {
	p.t.Helper()
	if got, err := p.read(plain(want), 0, 0); err != nil || !bytes.Equal(got, want) {
		p.t.Fatalf("read of %s gave %s, %v", cas.Sum(want), cas.Sum(got), err)
	}
}

func (p *peer) setResult(instance string, action int, result *repb.ActionResult) error {
	_, err := p.UpdateActionResult(p.ctx, &repb.UpdateActionResultRequest{InstanceName: instance, ActionDigest: digestOf(blobOf(action, 99)), ActionResult: result},
		grpc.MaxCallRecvMsgSize(MaxMessageBytes))
	return err
}

func (p *peer) result(instance string, action int) (*repb.ActionResult, error) {
	return p.GetActionResult(p.ctx, &repb.GetActionResultRequest{InstanceName: instance, ActionDigest: digestOf(blobOf(action, 99))},
		grpc.MaxCallRecvMsgSize(MaxMessageBytes))
}

// wantResult wants a miss if want is nil.
func (p *peer) wantResult(instance string, action int, want *repb.ActionResult) {
	p.t.Helper()
	got, err := p.result(instance, action)
	if want == nil {
		wantCode(p.t, err, codes.NotFound)
	} else if err != nil || !proto.Equal(got, want) {
		p.t.Fatalf("result %d of %q is %.300v, %v", action, instance, got, err)
	}
}

func resultOf(files ...[]byte) *repb.ActionResult {
	result := &repb.ActionResult{}
	for _, data := range files {
		result.OutputFiles = append(result.OutputFiles, &repb.OutputFile{Path: digestOf(data).GetHash(), Digest: digestOf(data)})
	}
	return result
}

func dirOf(file []byte, children ...*repb.Directory) *repb.Directory {
	dir := &repb.Directory{Files: []*repb.FileNode{{Name: "f", Digest: digestOf(file)}}}
	for i, child := range children {
		dir.Directories = append(dir.Directories, &repb.DirectoryNode{Name: string(rune('a' + i)), Digest: digestOf(encode(child))})
	}
	return dir
}
