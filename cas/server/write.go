package server

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/genproto/googleapis/bytestream"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func (b byteStream) Write(stream bytestream.ByteStream_WriteServer) error {
	first, err := stream.Recv()
	if errors.Is(err, io.EOF) {
		return invalid("the write holds no request: send one with a resource name")
	} else if err != nil {
		return err
	}
	committed, err := b.write(stream, first)
	if err != nil {
		return err
	}
	return stream.SendAndClose(&bytestream.WriteResponse{CommittedSize: committed})
}

func (b byteStream) write(stream bytestream.ByteStream_WriteServer, first *bytestream.WriteRequest) (committed int64, err error) {
	r, err := parseResource(first.GetResourceName(), true)
	if err != nil {
		return 0, err
	}
	if err := b.checkBlobSize(r.digest); err != nil {
		return 0, err
	}
	// Has is not enough: the upload may be the repair of a damaged copy.
	if b.store.Has(r.digest) && b.store.Verify(r.digest) == nil {
		if r.zstd {
			return -1, nil
		}
		return r.digest.Size, nil
	}
	u, err := b.uploads.open(r.uploadName, first.GetWriteOffset())
	if err != nil {
		return 0, err
	}
	in := &receiver{stream: stream, idle: b.uploads.idle, name: first.GetResourceName(), offset: first.GetWriteOffset()}
	in.accept(first)
	if r.zstd {
		err = decompressTo(u, in)
	} else {
		_, err = in.WriteTo(u)
	}

	closedEarly := errors.Is(in.broken, io.EOF)
	if size := u.size(); closedEarly && size < r.digest.Size {
		b.uploads.park(u)
		return size, nil
	} else if in.broken != nil && !closedEarly {
		b.uploads.park(u)
		return 0, in.broken
	}
	defer b.uploads.end(u)
	if _, isStatus := status.FromError(err); !isStatus {
		return 0, notZstd(r.digest, err)
	} else if err != nil {
		return 0, err
	}
	return in.offset, u.commit()
}

// QueryWriteStatus answers 0 for an upload that it does not know, where
// ByteStream has NOT_FOUND, so that a client starts again rather than gives up.
func (b byteStream) QueryWriteStatus(_ context.Context, req *bytestream.QueryWriteStatusRequest) (*bytestream.QueryWriteStatusResponse, error) {
	r, err := parseResource(req.GetResourceName(), true)
	if err != nil {
		return nil, err
	}
	if b.store.Verify(r.digest) == nil {
		return &bytestream.QueryWriteStatusResponse{CommittedSize: r.digest.Size, Complete: true}, nil
	}
	return &bytestream.QueryWriteStatusResponse{CommittedSize: b.uploads.find(r.uploadName).size()}, nil
}

// receiver reads the data of a write's requests.
type receiver struct {
	stream bytestream.ByteStream_WriteServer
	idle   time.Duration
	name   string
	offset int64 // that the next request must give
	data   []byte
	inbox  chan received

	end    error // what follows data: io.EOF, or a gRPC status
	broken error // why the stream stopped before finish_write, if it did
}

type received struct {
	req *bytestream.WriteRequest
	err error
}

func (in *receiver) accept(req *bytestream.WriteRequest) {
	switch name := req.GetResourceName(); {
	case name != "" && name != in.name:
		in.end = invalid("the resource name changed to %.200q during a write: use a stream for each blob", name)
	case req.GetWriteOffset() != in.offset:
		in.end = invalid("write_offset is %d: want %d, the first offset plus the bytes sent since", req.GetWriteOffset(), in.offset)
	default:
		in.data = req.GetData()
		in.offset += int64(len(in.data))
		if req.GetFinishWrite() {
			in.end = io.EOF
		}
	}
}

// fill waits until there is data, or returns why there will be none.
func (in *receiver) fill() error {
	for len(in.data) == 0 {
		if in.end != nil {
			return in.end
		}
		if next := in.next(); next.err != nil {
			in.end, in.broken = next.err, next.err
		} else {
			in.accept(next.req)
		}
	}
	return nil
}

// next receives on another goroutine, because only the end of the call
// interrupts Recv. That end also stops the goroutine.
func (in *receiver) next() received {
	ctx := in.stream.Context()
	if in.inbox == nil {
		in.inbox = make(chan received)
		go func() {
			for {
				req, err := in.stream.Recv()
				select {
				case in.inbox <- received{req, err}:
				case <-ctx.Done():
					return
				}
				if err != nil || req.GetFinishWrite() {
					return
				}
			}
		}()
	}
	select {
	case next := <-in.inbox:
		return next
	case <-ctx.Done():
		return received{err: status.FromContextError(ctx.Err()).Err()}
	case <-time.After(in.idle):
		return received{err: status.Errorf(codes.DeadlineExceeded, "the upload sent nothing for %s: resume it", in.idle)}
	}
}

func (in *receiver) Read(p []byte) (int, error) {
	if err := in.fill(); err != nil {
		return 0, err
	}
	n := copy(p, in.data)
	in.data = in.data[n:]
	return n, nil
}

// WriteTo spares uncompressed data a copy.
func (in *receiver) WriteTo(w io.Writer) (total int64, err error) {
	for {
		if err := in.fill(); errors.Is(err, io.EOF) {
			return total, nil
		} else if err != nil {
			return total, err
		}
		n, err := w.Write(in.data)
		if total, in.data = total+int64(n), nil; err != nil {
			return total, err
		}
	}
}
