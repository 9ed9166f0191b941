package cas

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

var (
	childRole  = flag.String("child", "", "act as this subprocess of a test")
	childDir   = flag.String("child.dir", "", "its store")
	childFirst = flag.Int("child.first", 0, "the number of its first blob")
	childLimit = flag.Int64("child.limit", 0, "its size limit")
)

var children = map[string]func(*Store) error{
	// write acknowledges each batch with a line, until its input closes.
	"write": func(s *Store) error {
		errs := make([]error, 4)
		var wg sync.WaitGroup
		stop := inputClosed()
		for g := range errs {
			wg.Go(func() {
				for n := *childFirst + g; errs[g] == nil && len(stop) == 0; n += len(errs) {
					if errs[g] = s.Write(Batch{Blobs: [][]byte{loadBlob(n)}, Refs: []Ref{counter(0), counter(1)}}); errs[g] == nil {
						fmt.Println(n)
					}
				}
			})
		}
		wg.Wait()
		return errors.Join(errs...)
	},
	"gc": func(s *Store) error {
		for n, stop := 0, inputClosed(); len(stop) == 0; n++ {
			if _, err := s.GC(int64(n%4) * 20_000); err != nil {
				return err
			}
			fmt.Println(n)
		}
		return nil
	},
	"hold": func(s *Store) error {
		return s.Write(Batch{Refs: []Ref{{Merge: func([]byte) []byte {
			fmt.Println(0)
			<-inputClosed()
			return nil
		}}}})
	},
}

func inputClosed() chan struct{} {
	closed := make(chan struct{}, 1)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		closed <- struct{}{}
	}()
	return closed
}

func loadBlob(n int) []byte {
	if n%29 == 0 {
		return blobOf(n, largeSize)
	}
	return blobOf(n, 100+n%7*1000)
}

func TestMain(m *testing.M) {
	if flag.Parse(); *childRole == "" {
		os.Exit(m.Run())
	}
	s, err := Open(*childDir, Options{MaxBytes: *childLimit})
	if err == nil {
		err = children[*childRole](s)
	}
	if err != nil {
		log.Fatal(err)
	}
}

type child struct {
	t      *testing.T
	cmd    *exec.Cmd
	input  io.Closer
	lines  *bufio.Scanner
	stderr strings.Builder
	acked  []int
}

func start(t *testing.T, role, dir string, first int, limit int64) *child {
	t.Helper()
	self, err := os.Executable()
	check(t, err)
	c := &child{t: t, cmd: exec.CommandContext(t.Context(), self,
		"-child", role, "-child.dir", dir, "-child.first", fmt.Sprint(first), "-child.limit", fmt.Sprint(limit))}
	c.cmd.Stderr = &c.stderr
	c.input, err = c.cmd.StdinPipe()
	check(t, err)
	out, err := c.cmd.StdoutPipe()
	check(t, err)
	c.lines = bufio.NewScanner(out)
	check(t, c.cmd.Start())
	return c
}

// await reads n more acknowledgements.
func (c *child) await(n int) {
	c.t.Helper()
	for range n {
		if !c.lines.Scan() {
			c.t.Fatalf("the subprocess ended: %v: %s", c.cmd.Wait(), &c.stderr)
		}
		c.acked = append(c.acked, number(c.lines.Bytes()))
	}
}

func (c *child) wait() error {
	for c.lines.Scan() {
		c.acked = append(c.acked, number(c.lines.Bytes()))
	}
	return c.cmd.Wait()
}

func (c *child) finish() []int {
	c.t.Helper()
	c.input.Close()
	if err := c.wait(); err != nil {
		c.t.Fatalf("subprocess: %v: %s", err, &c.stderr)
	}
	return c.acked
}

func (c *child) kill() []int {
	c.t.Helper()
	check(c.t, c.cmd.Process.Kill())
	if err := c.wait(); err == nil || c.stderr.Len() > 0 {
		c.t.Fatalf("the subprocess ended by itself: %s", &c.stderr)
	}
	return c.acked
}

func wantAcked(t *testing.T, s *Store, acked []int) {
	t.Helper()
	for _, n := range acked {
		wantBlobs(t, s, loadBlob(n))
	}
}

func TestProcessesWritingAtOnce(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, 0)
	var writers []*child
	for i := range 4 {
		writers = append(writers, start(t, "write", dir, i<<20, 0))
	}
	last := 0
	for i := range 200 {
		writers[i%4].await(1)
		value, err := s.Ref(keyOf(0))
		check(t, err)
		if number(value) < max(last, i+1) {
			t.Fatalf("the counter went from %d to %s after %d writes", last, value, i+1)
		}
		last = number(value)
	}
	var acked []int
	for _, w := range writers {
		acked = append(acked, w.finish()...)
	}
	wantAcked(t, s, acked)
	wantRef(t, s, 0, fmt.Sprint(len(acked)))
	wantRef(t, s, 1, fmt.Sprint(len(acked)))
}

func TestKilledUnderWriteLoad(t *testing.T) {
	dir := t.TempDir()
	var acked []int
	for round := range 12 {
		a, b := start(t, "write", dir, round<<20, 0), start(t, "write", dir, round<<20|1<<19, 0)
		a.await(1 + round*3)
		b.await(1)
		time.Sleep(time.Duration(round) * 170 * time.Microsecond)
		fresh := append(a.kill(), b.kill()...)
		acked = append(acked, fresh...)

		s := open(t, dir, 0)
		wantAcked(t, s, fresh)
		if value, err := s.Ref(keyOf(0)); err != nil || number(value) < len(acked) {
			t.Fatalf("the counter is %q after %d acknowledged writes: %v", value, len(acked), err)
		}
	}
	wantAcked(t, open(t, dir, 0), acked)
}

func TestKilledHolderBlocksNobody(t *testing.T) {
	dir := t.TempDir()
	s, err := Open(dir, Options{LockWait: 50 * time.Millisecond})
	check(t, err)
	defer s.Close()
	setRef(t, s, 1, "before")
	holder := start(t, "hold", dir, 0, 0)
	holder.await(1)

	wantRef(t, s, 1, "before") // readers do not wait
	err = s.Write(Batch{Refs: []Ref{counter(1)}})
	if wantErr(t, err, ErrBusy); !strings.Contains(err.Error(), "writer lock on "+dir) {
		t.Fatalf("%q does not say what it waited for", err)
	}
	holder.kill()
	s.lockWait = defaultLockWait
	setRef(t, s, 1, "after")
	wantRef(t, s, 1, "after")
}

// churn writes and reads beside other processes, which may take anything away
// but must cause no error, no wrong bytes and no old ref.
func churn(t *testing.T, s *Store, between func(i int)) {
	for i := range 60 {
		data := loadBlob(i)
		check(t, s.Write(Batch{Blobs: [][]byte{data}, Refs: []Ref{{Key: keyOf(9), Value: fmt.Append(nil, i)}}}))
		between(i)
		for range 10 {
			refOrMiss(t, s, 9, fmt.Sprint(i))
			blobOrMiss(t, s, data)
		}
	}
}

func TestGCDuringReadsAndWrites(t *testing.T) {
	const limit = 1 << 20
	dir := t.TempDir()
	s := open(t, dir, limit)
	writer, collector := start(t, "write", dir, 1<<20, limit), start(t, "gc", dir, 0, limit)
	writer.await(1)
	churn(t, s, func(i int) {
		if collector.await(1); i%10 == 9 {
			collector.kill()
			collector = start(t, "gc", dir, 0, limit)
		}
	})
	collector.finish()
	writer.finish()
	setRef(t, s, 9, "last")
	u, err := s.Usage()
	check(t, err)
	if disk := diskBytes(t, dir); disk != u.Bytes || disk > limit {
		t.Fatalf("%d bytes on disk, Usage says %d", disk, u.Bytes)
	}
}

func TestDeletionDuringReadsAndWrites(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "store")
	s := open(t, dir, 0)
	writer := start(t, "write", dir, 1<<20, 0)
	churn(t, s, func(i int) {
		if i%10 == 0 { // once a write is through, so that none runs out of attempts
			writer.await(4)
			_ = os.RemoveAll(dir) // fails if the writer has just made a file
		}
	})
	writer.finish()
	setRef(t, s, 9, "last")
	wantRef(t, open(t, dir, 0), 9, "last")
}
