package observe

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func init() {
	modes["ignored-signal"] = func([]string) {
		signal.Ignore(unix.SIGUSR1)
		check(unix.PthreadSigmask(unix.SIG_BLOCK, &unix.Sigset_t{Val: [16]uint64{1 << (unix.SIGURG - 1)}}, nil))
		poll, ready, tid := must(unix.EpollCreate1(0)), must(unix.Eventfd(0, 0)), unix.Gettid()
		check(unix.EpollCtl(poll, unix.EPOLL_CTL_ADD, ready, &unix.EpollEvent{Events: unix.EPOLLIN}))
		go func() {
			for range 20 {
				time.Sleep(2 * time.Millisecond)
				check(unix.Tgkill(os.Getpid(), tid, unix.SIGUSR1))
			}
			must(unix.Write(ready, []byte{7: 1}))
		}()
		fmt.Print(unix.EpollWait(poll, make([]unix.EpollEvent, 1), -1))
	}
}

func TestIgnoredSignalDoesNotEndAWait(t *testing.T) {
	s := newSandbox(t, "")
	if _, out := s.run(s.command("$H ignored-signal")); out != "1 <nil>" {
		t.Errorf("epoll_wait returned %s", out)
	}
}

func TestForeignArchitecture(t *testing.T) {
	const base, headers = 0x8048000, 52 + 32
	exit5 := []byte{0xb8, 1, 0, 0, 0, 0xbb, 5, 0, 0, 0, 0xcd, 0x80}
	size := uint32(headers + len(exit5))
	var image bytes.Buffer
	check(binary.Write(&image, binary.LittleEndian, elf.Header32{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', 1, 1, 1}, Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_386),
		Version: 1, Entry: base + headers, Phoff: 52, Ehsize: 52, Phentsize: 32, Phnum: 1,
	}))
	check(binary.Write(&image, binary.LittleEndian, elf.Prog32{Type: uint32(elf.PT_LOAD), Vaddr: base, Filesz: size, Memsz: size, Flags: uint32(elf.PF_R | elf.PF_X)}))
	s := newSandbox(t, "")
	check(os.WriteFile(s.root+"/image", append(image.Bytes(), exit5...), 0o644))
	s.plain("install image p")

	cmd := s.command("./p")
	observed, _ := s.run(cmd)
	cmd.Observe = false
	plain, _ := s.run(cmd)
	// A kernel may be built without 32-bit programs.
	if ran := plain.ExitCode == 5; observed.ExitCode != plain.ExitCode || strings.Contains(observed.Unobserved, "architecture") != ran {
		t.Errorf("observed: %+v\nplain: %+v", observed, plain)
	}
}
