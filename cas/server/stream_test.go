package server

import (
	"bytes"
	"runtime"
	"slices"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/bytestream"
	"google.golang.org/grpc/codes"
)

func TestCommittedSizes(t *testing.T) {
	t.Parallel()
	p := serve(t, 0, Options{})
	for _, size := range []int{small, large} {
		a, b := blobOf(1, size), blobOf(2, size)
		p.wantWrite("x/y/uploads/u/"+plain(a)+"/metadata", 0, a, size)
		p.wantWrite("uploads/u/"+zipped(b), 0, zip(b), len(zip(b)))
		for _, data := range [][]byte{a, b} {
			p.wantBlob(data)
			// A duplicate is answered however little of it is sent.
			p.wantWrite("uploads/v/"+plain(data), 0, data[:1], size)
			p.wantWrite("uploads/v/"+zipped(data), 0, zip(data)[:1], -1)
			wantEqual(t, p.status("uploads/w/"+plain(data)), &bytestream.QueryWriteStatusResponse{CommittedSize: int64(size), Complete: true})
		}
	}
}

// A download that is retried at an offset must get just the rest.
func TestReadRanges(t *testing.T) {
	t.Parallel()
	p := serve(t, 0, Options{})
	for _, size := range []int64{small, large} {
		data := blobOf(1, int(size))
		p.put(data)
		for _, offset := range []int64{0, 1, size / 2, size} {
			wantEqual(t, digestOf(must(p.read("x/y/"+plain(data), offset, 0))), digestOf(data[offset:]))
			wantEqual(t, digestOf(must(p.read(plain(data), offset, 7))), digestOf(data[offset:min(offset+7, size)]))
			wantEqual(t, digestOf(unzip(must(p.read(zipped(data), offset, 0)))), digestOf(data[offset:]))
		}
		for _, c := range []struct {
			name          string
			offset, limit int64
			want          codes.Code
		}{
			{plain(data), size + 1, 0, codes.OutOfRange},
			{plain(data), -1, 0, codes.OutOfRange},
			{plain(data), 0, -1, codes.InvalidArgument},
			{zipped(data), 0, 1, codes.InvalidArgument},
			{plain(data[1:]), 0, 0, codes.NotFound},
			{zipped(data[1:]), 0, 0, codes.NotFound},
		} {
			_, err := p.read(c.name, c.offset, c.limit)
			wantCode(t, err, c.want)
		}
	}
}

func TestResume(t *testing.T) {
	t.Parallel()
	p := serve(t, 0, Options{})
	forms := []struct {
		name   func([]byte) string
		encode func([]byte) []byte
	}{{plain, bytes.Clone}, {zipped, zip}}
	for i, how := range []string{"cancelled", "closed", "still open", "from earlier", "from the start"} {
		for j, form := range forms {
			data := blobOf(2*i+j, 1<<20)
			name, sent := "uploads/u/"+form.name(data), form.encode(data)
			wantEqual(t, p.status(name), &bytestream.QueryWriteStatusResponse{})
			stream, cancel := p.hold(name, sent[:len(sent)/2])
			switch how {
			case "closed":
				wantEqual(t, must(stream.CloseAndRecv()).GetCommittedSize(), p.status(name).GetCommittedSize())
			case "still open":
			default:
				cancel()
			}
			_, err := p.write(name, int64(len(data))-1, form.encode(data[len(data)-1:]))
			wantCode(t, err, codes.InvalidArgument)
			wantEqual(t, p.has(data), false)

			offset := p.status(name).GetCommittedSize()
			if offset == 0 {
				t.Fatalf("%s: the upload was lost", how)
			}
			switch how {
			case "from earlier":
				offset /= 2
			case "from the start":
				offset = 0
			}
			rest := form.encode(data[offset:])
			p.wantWrite(name, offset, rest, int(offset)+len(rest))
			p.wantBlob(data)
			cancel()
		}
	}
	wantEqual(t, p.files("spool-*"), nil)
}

// It counts goroutines, so it does not run in parallel.
func TestRefusedUploadsLeaveNothing(t *testing.T) {
	p := serve(t, 0, Options{MaxBlobBytes: large})
	data, other := blobOf(1, 400_000), blobOf(2, 400_000)
	long := slices.Concat(data, other)
	refusals := []struct {
		name   string
		offset int64
		data   []byte
	}{
		{plain(data), 0, other}, {plain(data), 0, data[1:]}, {plain(data), 0, long}, {plain(data), 1, data[1:]}, {plain(data), -1, data},
		{zipped(data), 0, zip(other)}, {zipped(data), 0, zip(long)}, {zipped(data), 0, data}, {zipped(data), 0, zip(data)[:150_000]},
		{plain(make([]byte, large+1)), 0, data}, {"blobs", 0, data},
	}
	p.has(data)
	before := runtime.NumGoroutine()
	for range 3 {
		for _, r := range refusals {
			_, err := p.write("uploads/u/"+r.name, r.offset, r.data)
			wantCode(t, err, codes.InvalidArgument)
		}
		// These are refused while the client keeps its side open.
		for _, next := range []*bytestream.WriteRequest{{WriteOffset: 5}, {WriteOffset: 10, ResourceName: "other"}} {
			stream := must(p.send(p.ctx, "uploads/u/"+plain(data), 0, data[:10], false))
			check(t, stream.Send(next))
			wantCode(t, stream.RecvMsg(nil), codes.InvalidArgument)
		}
	}
	eventually(t, "goroutines end", func() bool { return runtime.NumGoroutine() <= before })
	wantEqual(t, p.files("*"), nil)
	wantEqual(t, p.status("uploads/u/"+plain(data)).GetCommittedSize(), 0)
}

func TestUploadLimits(t *testing.T) {
	t.Parallel()
	for _, o := range []Options{{MaxUploads: 1}, {MaxSpoolBytes: large + small - 1}} {
		p := serve(t, 0, o)
		first, second := blobOf(1, large), blobOf(2, small)
		stream, cancel := p.hold("uploads/u/"+plain(first), first[:large/2])
		defer cancel()
		_, err := p.write("uploads/u/"+plain(second), 0, second)
		wantCode(t, err, codes.ResourceExhausted)

		// One that is only waiting to be resumed gives way.
		must(stream.CloseAndRecv())
		wantEqual(t, len(p.files("spool-*")), 1)
		p.wantWrite("uploads/u/"+plain(second), 0, second, small)
		wantEqual(t, p.files("spool-*"), nil)
	}
}

func TestStalledUploadEnds(t *testing.T) {
	t.Parallel()
	p := serve(t, 0, Options{UploadIdle: 20 * time.Millisecond})
	data := blobOf(1, large)
	stream := must(p.Write(p.ctx))
	check(t, stream.Send(&bytestream.WriteRequest{ResourceName: "uploads/u/" + plain(data), Data: data[:large/2]}))
	wantCode(t, stream.RecvMsg(nil), codes.DeadlineExceeded)
	eventually(t, "the spool goes", func() bool { return len(p.files("spool-*")) == 0 })
}
