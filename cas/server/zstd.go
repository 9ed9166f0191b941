package server

import (
	"bytes"
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/tollgate-ci/tollgate/cas"
)

const (
	// maxWindow bounds a decoder's memory. Levels up to 19 use 8 MiB at most.
	maxWindow = 32 << 20
	// minCompressed is the size below which a batch item is not worth compressing.
	minCompressed = 512
)

// With a concurrency of 1 a codec starts no goroutine, so none can leak. Their
// constructors fail only on bad options.
var (
	encoders = sync.Pool{New: func() any {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest),
			zstd.WithWindowSize(1<<20), zstd.WithZeroFrames(true))
		return e
	}}
	decoders = sync.Pool{New: func() any {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		return d
	}}
)

// compress appends data to dst as one frame.
func compress(dst, data []byte) []byte {
	e := encoders.Get().(*zstd.Encoder)
	defer encoders.Put(e)
	return e.EncodeAll(data, dst)
}

// compressTo gives fill a writer that compresses into w. It ends the frame only
// if fill succeeds.
func compressTo(w io.Writer, fill func(io.Writer) error) error {
	e := encoders.Get().(*zstd.Encoder)
	defer encoders.Put(e)
	defer e.Reset(nil)
	e.Reset(w)
	if err := fill(e); err != nil {
		return err
	}
	return e.Close()
}

// decompressTo stops at w's first error, which is what bounds the output.
func decompressTo(w io.Writer, r io.Reader) error {
	d := decoders.Get().(*zstd.Decoder)
	defer decoders.Put(d)
	defer d.Reset(nil) //nolint:errcheck // only a closed decoder fails
	if err := d.Reset(r); err != nil {
		return err
	}
	_, err := d.WriteTo(w)
	return err
}

// decompress returns at most size bytes, or an error.
func decompress(data []byte, size int64) ([]byte, error) {
	out := make(fixedBuffer, 0, size)
	err := decompressTo(&out, bytes.NewReader(data))
	return out, err
}

// fixedBuffer is a writer that refuses to outgrow its capacity.
type fixedBuffer []byte

func (b *fixedBuffer) Write(p []byte) (int, error) {
	if len(p) > cap(*b)-len(*b) {
		return 0, zstd.ErrDecoderSizeExceeded
	}
	*b = append(*b, p...)
	return len(p), nil
}

func notZstd(d cas.Digest, err error) error {
	return invalid("the data sent as %s does not decompress to it (%v): send zstd with a window of at most %d bytes", d, err, maxWindow)
}
