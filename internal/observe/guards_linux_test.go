//go:build amd64 || arm64

package observe

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func init() {
	start := func(attr syscall.SysProcAttr) error {
		return (&exec.Cmd{Path: "/bin/true", SysProcAttr: &attr}).Run()
	}
	modes["ptrace"] = func([]string) { _ = start(syscall.SysProcAttr{Ptrace: true}) }
	modes["untraced"] = func([]string) { check(start(syscall.SysProcAttr{Cloneflags: unix.CLONE_UNTRACED})) }
	modes["trace-filter"] = func([]string) {
		filterCall(unix.SYS_GETPPID, unix.SECCOMP_RET_TRACE, 0)
		unix.Getppid()
	}
	modes["io-uring"] = func([]string) { fmt.Print(raw(unix.SYS_IO_URING_SETUP, 0, 0, 0, 0) == unix.ENOSYS) }

	// Each of these says whether the system let it do what it tried.
	modes["mount-namespace"] = func([]string) {
		fmt.Print(start(syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS}) == nil)
	}
	modes["unshare"] = func([]string) { fmt.Print(unix.Unshare(unix.CLONE_NEWNS) == nil) }
	modes["chroot"] = func(args []string) { fmt.Print(unix.Chroot(args[0]) == nil) }
	modes["handle"] = func([]string) {
		handle, _, err := unix.NameToHandleAt(unix.AT_FDCWD, ".", 0)
		if err == nil {
			_, err = unix.OpenByHandleAt(unix.AT_FDCWD, handle, 0)
		}
		fmt.Print(err == nil)
	}
	modes["listener"] = func([]string) {
		fmt.Print(filterCall(unix.SYS_GETPPID, unix.SECCOMP_RET_USER_NOTIF, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER) > 0)
	}
	modes["undumpable"] = func([]string) {
		check(unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
		check(unix.Access(".", 0))
		// Only CAP_SYS_PTRACE sees through it.
		var caps [2]unix.CapUserData
		check(unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0]))
		fmt.Print(caps[0].Effective&(1<<unix.CAP_SYS_PTRACE) == 0)
	}
	modes["deep"] = func([]string) {
		for name := range strings.SplitSeq(strings.Repeat(strings.Repeat("d", 250)+"/", 17)+"d", "/") {
			check(unix.Mkdir(name, 0o755))
			check(unix.Chdir(name))
		}
		fmt.Print(true)
	}

	// confined runs another mode under a filter for one call.
	modes["confined"] = func(args []string) {
		switch nr := map[string]uint32{"ptrace": unix.SYS_PTRACE, "seccomp": unix.SYS_SECCOMP, "statfs": unix.SYS_STATFS}[args[1]]; args[0] {
		case "deny":
			filterCall(nr, unix.SECCOMP_RET_ERRNO|uint32(unix.EPERM), 0)
		case "listen":
			go allowAll(filterCall(nr, unix.SECCOMP_RET_USER_NOTIF, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER))
		}
		modes[args[2]](args[3:])
	}
}

func allowAll(listener int) {
	for {
		var notice [10]uint64
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&notice))); errno == 0 {
			reply := [3]uint64{notice[0], 0, unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE << 32}
			_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&reply)))
		}
	}
}

func TestAvailable(t *testing.T) {
	if err := Available(); err != nil {
		t.Fatal(err)
	}
}

func TestAborts(t *testing.T) {
	// Only root can give a file away; others borrow a setuid program of the system's.
	setuid := "ln -s /bin/mount p"
	if os.Geteuid() == 0 {
		setuid = "cp /bin/true p; chown 65534 p; chmod u+s p"
	}
	for _, c := range []struct{ name, setup, script, reason string }{
		{"ptrace", "", "$H ptrace", "ptrace"},
		{"ptrace after giving up", "", "$H listener; $H ptrace", "ptrace"},
		{"untraced child", "", "$H untraced", "cannot be traced"},
		{"filter for a tracer", "", "$H trace-filter", "calls on a tracer"},
		{"setuid", setuid, "./p --version", "privileges"},
		{"setuid to oneself", "cp /bin/true p; chmod ug+s p", "./p", ""},
		{"setuid script", "echo '#!/bin/sh' >p; chown 65534 p || :; chmod +xs p", "./p", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := newSandbox(t, c.setup)
			r, out := s.run(s.command(c.script + "; echo survived"))
			abort := c.reason != ""
			if r.Aborted != abort || !strings.Contains(r.Unobserved, c.reason) || (r.Footprint == nil) != abort || strings.Contains(out, "survived") == abort {
				t.Errorf("%+v\n%s", r, out)
			}
		})
	}
}

func TestIncompleteRecordsKeepTheVerdict(t *testing.T) {
	for mode, reason := range map[string]string{
		"mount-namespace": "mount namespace", "unshare": "mount namespace", "chroot .": "root directory", "chroot missing": "",
		"handle": "by handle", "listener": "seccomp listener", "undumpable": "cannot be read", "deep": "longer than",
	} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := newSandbox(t, "")
			r, out := s.run(s.command("$H " + mode + "; exit 5"))
			blind := must(strconv.ParseBool(out))
			if r.ExitCode != 5 || r.Aborted || (r.Footprint == nil) != blind || blind && !strings.Contains(r.Unobserved, reason) {
				t.Errorf("it succeeded: %v, %+v", blind, r)
			}
		})
	}
}

func TestPathLimit(t *testing.T) {
	cmd := newSandbox(t, "").command("for i in $(seq 300); do [ ! -e $i ]; done")
	if r := must(runLimited(t.Context(), cmd, 200)); r.ExitCode != 0 || r.Footprint != nil || !strings.Contains(r.Unobserved, "200 paths") {
		t.Errorf("%+v", r)
	}
}

func TestRingsAreRefused(t *testing.T) {
	s := newSandbox(t, "")
	if r, out := s.run(s.command("$H io-uring")); out != "true" || r.Footprint == nil {
		t.Errorf("%+v\n%s", r, out)
	}
}

func TestRunsUnobservedWhereItCannotSee(t *testing.T) {
	for prefix, reason := range map[string]string{
		"":                       "the caller is itself being traced",
		"confined deny ptrace":   "ptrace is denied here: operation not permitted",
		"confined deny seccomp":  "seccomp is denied here: operation not permitted",
		"confined listen statfs": fmt.Sprint("an outer seccomp listener hides system call ", unix.SYS_STATFS),
		"confined deny statfs":   "",
	} {
		t.Run(prefix, func(t *testing.T) {
			t.Parallel()
			s := newSandbox(t, "echo ran >f")
			cmd := s.command("$H " + prefix + " run true /bin/cat f")
			cmd.Observe = prefix == ""
			r, out := s.run(cmd)
			if out != "ran\n"+reason {
				t.Errorf("got %q, want the reason %q", out, reason)
			}
			if cmd.Observe && (r.Footprint == nil || !find(r.Footprint, s.root+"/f").Read) {
				t.Errorf("the outer observer missed the read: %+v", r)
			}
		})
	}
}
