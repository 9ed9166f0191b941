package cas

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"pgregory.net/rapid"
)

// model is two handles on one store, beside what they must hold.
type model struct {
	dir      string
	handles  [2]*Store
	limit    int64
	boot     uint64
	blobs    map[int]bool   // whether it must be present
	refs     map[int]string // the newest value
	mustHave map[int]bool   // of refs
	version  int
	latent   bool // the index has a flipped byte that nothing may have met yet
}

func modelBlob(n int) []byte {
	if n == 0 {
		return blobOf(n, largeSize)
	}
	return blobOf(n, n*37)
}

func (m *model) handle(t *rapid.T) *Store { return m.handles[rapid.IntRange(0, 1).Draw(t, "handle")] }

// mayLose allows misses for all that has been written so far.
func (m *model) mayLose() {
	clear(m.blobs)
	clear(m.mustHave)
}

func (m *model) reboot(t *rapid.T) {
	m.close()
	m.boot += 2
	for i := range m.handles {
		s, err := Open(m.dir, Options{MaxBytes: m.limit})
		check(t, err)
		s.boot = m.boot
		m.handles[i] = quick(s)
	}
}

func (m *model) close() {
	for _, s := range m.handles {
		if s != nil {
			s.Close()
		}
	}
}

func (m *model) write(t *rapid.T) {
	var b Batch
	blobs := rapid.SliceOfN(rapid.IntRange(0, 80), 0, 12).Draw(t, "blobs")
	size := int64(0)
	for _, n := range blobs {
		if data := modelBlob(n); size+int64(len(data)) < m.limit/2 {
			b.Blobs, size = append(b.Blobs, data), size+int64(len(data))
			defer func() { m.blobs[n] = true }()
		}
	}
	for _, key := range rapid.SliceOfN(rapid.IntRange(0, 5), 0, 3).Draw(t, "refs") {
		m.version++
		m.refs[key] = fmt.Sprint(m.version)
		b.Refs = append(b.Refs, Ref{Key: keyOf(key), Value: []byte(m.refs[key])})
		defer func() { m.mustHave[key] = true }()
	}
	if diskBytes(t, m.dir)+size > m.limit/2 {
		m.mayLose()
	}
	check(t, m.handle(t).Write(b))
}

func (m *model) gc(t *rapid.T) {
	target := rapid.Int64Range(0, 40_000).Draw(t, "target")
	_, err := m.handle(t).GC(target)
	check(t, err)
	if disk := diskBytes(t, m.dir); disk > target {
		t.Fatalf("%d bytes after GC(%d)", disk, target)
	}
	m.latent = false // GC reads the whole index
	m.mayLose()
}

func (m *model) damage(t *rapid.T) {
	paths := files(t, m.dir, "*")
	if len(paths) == 0 {
		return
	}
	path := paths[rapid.IntRange(0, len(paths)-1).Draw(t, "file")]
	size := len(readFile(t, path))
	at := size * rapid.IntRange(0, 999).Draw(t, "where") / 1000
	switch kind := rapid.IntRange(0, 3).Draw(t, "kind"); {
	case kind < 2 && size > 0:
		flip(t, path, at)
		m.latent = m.latent || path == m.handles[0].indexPath
	case kind == 2:
		check(t, os.Truncate(path, int64(at)))
	default:
		check(t, os.Remove(path))
	}
	m.mayLose()
}

// read is an action and not an invariant, so that writers meet damage first too.
func (m *model) read(t *rapid.T) {
	s := m.handle(t)
	if m.latent {
		m.mayLose()
	}
	for key := range 6 {
		if !refOrMiss(t, s, key, m.refs[key]) && m.mustHave[key] {
			t.Fatalf("ref %d was lost", key)
		}
	}
	for n := range 81 {
		if !blobOrMiss(t, s, modelBlob(n)) && m.blobs[n] {
			t.Fatalf("blob %d was lost", n)
		}
	}
}

func TestModel(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		check(t, seed.Value.Set("1"))
	}
	rapid.Check(t, func(rt *rapid.T) {
		m := &model{dir: t.TempDir(), blobs: map[int]bool{}, refs: map[int]string{}, mustHave: map[int]bool{}}
		m.limit = rapid.SampledFrom([]int64{40 << 10, 2 << 20}).Draw(rt, "limit")
		m.reboot(rt)
		defer m.close()
		rt.Repeat(map[string]func(*rapid.T){
			"write": m.write, "write again": m.write, "write more": m.write,
			"read": m.read, "gc": m.gc, "damage": m.damage, "reboot": m.reboot,
		})
		m.read(rt)
	})
}
