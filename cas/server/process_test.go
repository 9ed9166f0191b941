//go:build unix

package server

import (
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/tollgate-ci/tollgate/cas"
)

var (
	childDir      = flag.String("child.dir", "", "serve this store, as the subprocess of a test")
	childFileSize = flag.Uint64("child.filesize", 0, "the size at which its files cannot grow")
)

func TestMain(m *testing.M) {
	if flag.Parse(); *childDir == "" {
		os.Exit(m.Run())
	}
	// A limit on file size cuts writes short as a full disk does, and needs no privilege.
	if n := *childFileSize; n > 0 {
		if err := unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: n, Max: n}); err != nil {
			log.Fatal(err)
		}
	}
	g, l := grpc.NewServer(GRPCOptions()...), must(net.Listen("tcp", "127.0.0.1:0"))
	Register(g, Options{Store: must(cas.Open(*childDir, cas.Options{}))})
	fmt.Println(l.Addr())
	go func() { log.Fatal(g.Serve(l)) }()
	_, _ = io.Copy(io.Discard, os.Stdin) // so that it never outlives the test
}

// spawn serves dir from another process, until kill sends it SIGKILL.
func spawn(t *testing.T, dir string, fileSize int) (p *peer, kill func()) {
	cmd := exec.Command(must(os.Executable()), "-child.dir", dir, "-child.filesize", fmt.Sprint(fileSize))
	cmd.Stderr = os.Stderr
	must(cmd.StdinPipe())
	out := must(cmd.StdoutPipe())
	check(t, cmd.Start())
	kill = sync.OnceFunc(func() {
		check(t, cmd.Process.Kill())
		_ = cmd.Wait() // reports the signal
	})
	t.Cleanup(kill)
	var address string
	must(fmt.Fscan(out, &address))
	return dial(t, address, dir), kill
}

func TestKillUnderUploadLoad(t *testing.T) {
	t.Parallel()
	const clients = 8
	dir := t.TempDir()
	blob := func(n int) []byte { return blobOf(n, []int{small, 40 * small, 300 * small}[n%3]) }
	var next, count atomic.Int64
	var acknowledged sync.Map
	for round := range int64(4) {
		p, kill := spawn(t, dir, 0)
		upload := func(n int) bool {
			data := blob(n)
			if n%2 == 0 {
				_, err := p.write("uploads/u/"+plain(data), 0, data)
				return err == nil
			}
			got, err := p.update(item(data))
			return err == nil && got[0] == codes.OK
		}
		var wg sync.WaitGroup
		for range clients {
			wg.Go(func() {
				for n := int(next.Add(1)); upload(n); n = int(next.Add(1)) {
					acknowledged.Store(n, false)
					if p.setResult("", n, resultOf(blob(n))) == nil {
						acknowledged.Store(n, true)
						count.Add(1)
					}
				}
			})
		}
		goal := count.Load() + 20 + 7*round
		eventually(t, "uploads are acknowledged", func() bool { return count.Load() >= goal })
		kill()
		wg.Wait()
	}

	p, _ := spawn(t, dir, 0)
	for n := range int(next.Load()) + 1 {
		data := blob(n)
		withResult, stored := acknowledged.Load(n)
		if withResult == true {
			p.wantResult("", n, resultOf(data))
		}
		if stored || p.has(data) { // a torn blob must not be reported present
			p.wantBlob(data)
		}
	}
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	p, kill := spawn(t, dir, 20*small)
	kept, packed, big := blobOf(1, small), blobOf(2, 30*small), blobOf(3, large)
	p.put(kept)
	check(t, p.setResult("", 1, resultOf(kept)))
	for _, data := range [][]byte{packed, big} {
		wantEqual(t, must(p.update(item(data))), []codes.Code{codes.ResourceExhausted})
		_, err := p.write("uploads/u/"+plain(data), 0, data)
		wantCode(t, err, codes.ResourceExhausted)
		_, err = p.write("uploads/u/"+zipped(data), 0, zip(data))
		wantCode(t, err, codes.ResourceExhausted)
		wantCode(t, p.setResult("", 1, &repb.ActionResult{StdoutRaw: data}), codes.ResourceExhausted)
		wantEqual(t, p.has(data), false)
	}
	wantEqual(t, p.files("spool-*"), nil)
	p.wantResult("", 1, resultOf(kept))
	p.put(blobOf(4, small)) // what fits is still taken

	kill()
	p, _ = spawn(t, dir, 0)
	p.put(packed, big)
	for _, data := range [][]byte{kept, packed, big, blobOf(4, small)} {
		p.wantBlob(data)
	}
}
