package cas

import (
	"bytes"
	"flag"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
)

var benchBlobs = flag.Int("blobs", 100_000, "how many blobs BenchmarkFilled stores")

func numbered(n int64, size int) []byte {
	data := make([]byte, size)
	le.PutUint64(data, uint64(n))
	return data
}

func BenchmarkFilled(b *testing.B) {
	dir := b.TempDir()
	s := open(b, dir, 0)
	digests := make([]Digest, *benchBlobs)
	var batch [][]byte
	for i := range digests {
		batch = append(batch, numbered(int64(i), 200))
		if digests[i] = Sum(batch[len(batch)-1]); len(batch) == 5000 || i == len(digests)-1 {
			put(b, s, batch...)
			batch = nil
		}
	}
	setRef(b, s, 1, "value")

	each := func(name string, op func(b *testing.B, d Digest)) {
		b.Run(name, func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				op(b, digests[i%len(digests)])
			}
		})
	}
	boot := s.boot
	openAndRead := func(b *testing.B, _ Digest) {
		fresh, err := Open(dir, Options{})
		check(b, err)
		fresh.boot = boot
		wantRef(b, fresh, 1, "value")
		fresh.Close()
	}
	each("OpenAndRead", openAndRead)
	each("Has", func(b *testing.B, d Digest) {
		if !s.Has(d) {
			b.Fatal("missing")
		}
	})
	each("HasAbsent", func(b *testing.B, d Digest) {
		if s.Has(Digest{d.Hash, 1}) {
			b.Fatal("present")
		}
	})
	each("Get", func(b *testing.B, d Digest) {
		if _, err := s.Get(d); err != nil {
			b.Fatal(err)
		}
	})
	each("Ref", func(b *testing.B, _ Digest) {
		if _, err := s.Ref(keyOf(1)); err != nil {
			b.Fatal(err)
		}
	})
	each("OpenAfterReboot", func(b *testing.B, d Digest) {
		boot += 2
		openAndRead(b, d)
	})
}

// BenchmarkWrite has 16 clients write blobs of 1 KiB, each waiting until its batch is durable.
func BenchmarkWrite(b *testing.B) {
	for _, size := range []int{1, 100} {
		b.Run(fmt.Sprint("batch=", size), func(b *testing.B) {
			s := open(b, b.TempDir(), 0)
			var next atomic.Int64
			var wg sync.WaitGroup
			for range 16 {
				wg.Go(func() {
					for next.Load() < int64(b.N) {
						blobs := make([][]byte, size)
						for i := range blobs {
							blobs[i] = numbered(next.Add(1), 1<<10)
						}
						if err := s.Write(Batch{Blobs: blobs}); err != nil {
							b.Error(err)
						}
					}
				})
			}
			wg.Wait()
			b.ReportMetric(float64(next.Load())/b.Elapsed().Seconds(), "blobs/s")
		})
	}
}

func BenchmarkPutLarge(b *testing.B) {
	s, data := open(b, b.TempDir(), 256<<20), make([]byte, 32<<20)
	b.SetBytes(int64(len(data)))
	for i := uint64(0); b.Loop(); i++ {
		le.PutUint64(data, i)
		_, err := s.Put(bytes.NewReader(data))
		check(b, err)
	}
}
