package server

import (
	"io"
	"slices"
	"sync"

	"google.golang.org/genproto/googleapis/bytestream"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tollgate-ci/tollgate/cas"
)

// chunkBytes leaves a message, with its framing, just under a size that gRPC pools.
const chunkBytes = 1<<20 - 16

var chunks = sync.Pool{New: func() any { return new([chunkBytes]byte) }}

type byteStream struct{ *Server }

func (b byteStream) Read(req *bytestream.ReadRequest, stream bytestream.ByteStream_ReadServer) error {
	r, err := parseResource(req.GetResourceName(), false)
	if err != nil {
		return err
	}
	offset, limit := req.GetReadOffset(), req.GetReadLimit()
	switch {
	case offset < 0 || offset > r.digest.Size:
		return status.Errorf(codes.OutOfRange, "read_offset %d is outside blob %s: give 0 to its size", offset, r.digest)
	case limit < 0, limit > 0 && r.zstd:
		return invalid("invalid read_limit %d: give 0, or more for an uncompressed read", limit)
	}
	length := r.digest.Size - offset
	if limit > 0 {
		length = min(length, limit)
	}
	send := func(w io.Writer) error { return b.copyRange(w, r.digest, offset, length) }
	if r.zstd {
		return rpcError(compressTo(sender{stream}, send))
	}
	return rpcError(send(sender{stream}))
}

// copyRange reads the whole blob, and holds the last chunk of the range back
// until the digest has been checked.
func (b byteStream) copyRange(w io.Writer, d cas.Digest, offset, length int64) error {
	blob, err := b.store.Reader(d)
	if err != nil {
		return err
	}
	defer blob.Close()
	if _, err := io.CopyN(io.Discard, blob, offset); err != nil {
		return err
	}
	buf := chunks.Get().(*[chunkBytes]byte)
	defer chunks.Put(buf)
	for {
		chunk := buf[:min(length, chunkBytes)]
		if _, err := io.ReadFull(blob, chunk); err != nil {
			return err
		}
		if length -= int64(len(chunk)); length == 0 {
			if _, err := io.Copy(io.Discard, blob); err != nil {
				return err
			}
		}
		if _, err := w.Write(chunk); err != nil || length == 0 {
			return err
		}
	}
}

// sender writes to a read's stream. Send encodes its message before it returns,
// so the caller's buffer is free again.
type sender struct {
	stream bytestream.ByteStream_ReadServer
}

func (s sender) Write(p []byte) (int, error) {
	for chunk := range slices.Chunk(p, chunkBytes) {
		if err := s.stream.Send(&bytestream.ReadResponse{Data: chunk}); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}
