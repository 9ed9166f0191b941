package server

import (
	"bytes"
	"os"
	"testing"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// flip changes the last byte of the newest copy of data in the store.
func (p *peer) flip(data []byte) {
	p.t.Helper()
	for _, path := range p.files("*.*") {
		if at := bytes.LastIndex(must(os.ReadFile(path)), data); at >= 0 {
			f := must(os.OpenFile(path, os.O_WRONLY, 0))
			defer f.Close()
			must(f.WriteAt([]byte{^data[len(data)-1]}, int64(at+len(data)-1)))
			return
		}
	}
	p.t.Fatal("the data is in no file")
}

func TestFlippedByte(t *testing.T) {
	t.Parallel()
	for _, size := range []int{small, large} {
		p, data := serve(t, 0, Options{}), blobOf(1, size)
		name := "uploads/u/" + plain(data)
		check(t, p.setResult("", 1, resultOf(data)))
		stream := func(name string, offset, limit int64, whole int) func() error {
			return func() error {
				got, err := p.read(name, offset, limit)
				if len(got) >= whole {
					t.Errorf("all %d bytes of %s were sent", len(got), name)
				}
				return err
			}
		}
		for _, read := range []func() error{
			stream(plain(data), 0, 0, size), stream(plain(data), 0, 10, 1), stream(plain(data), int64(size)-1, 0, 1), stream(zipped(data), 0, 0, size),
			func() error {
				r := must(p.BatchReadBlobs(p.ctx, &repb.BatchReadBlobsRequest{Digests: []*repb.Digest{digestOf(data)}})).GetResponses()[0]
				wantEqual(t, len(r.GetData()), 0)
				return status.ErrorProto(r.GetStatus())
			},
		} {
			p.put(data)
			p.wantResult("", 1, resultOf(data))
			p.flip(data)
			wantCode(t, read(), codes.NotFound)
			wantEqual(t, p.has(data), false)
			p.wantResult("", 1, nil)
		}

		// An upload repairs damage that no read has yet found.
		p.put(data)
		for _, upload := range []func(){
			func() { p.put(data) },
			func() { p.wantWrite(name, 0, data, size) },
			func() { p.wantWrite("uploads/u/"+zipped(data), 0, zip(data), len(zip(data))) },
		} {
			p.flip(data)
			upload()
			p.wantBlob(data)
		}
		p.flip(data)
		wantEqual(t, p.status(name).GetComplete(), false)
	}
}

func TestFlippedByteInAResult(t *testing.T) {
	t.Parallel()
	for _, size := range []int{small, large} {
		p, result := serve(t, 0, Options{}), &repb.ActionResult{StdoutRaw: blobOf(1, size)}
		check(t, p.setResult("", 1, result))
		p.flip(result.GetStdoutRaw())
		p.wantResult("", 1, nil)
		check(t, p.setResult("", 1, result))
		p.wantResult("", 1, result)
	}
}
