package observe

import (
	"errors"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// group is a job whose processes die when its handle is closed, as it also is
// when the caller dies.
type group struct{ kill func() }

func startGroup(cmd *exec.Cmd, nice int, foreground bool) (group, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return group{}, err
	}
	g := group{sync.OnceFunc(func() { _ = windows.CloseHandle(job) })}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	if !foreground {
		cmd.SysProcAttr.CreationFlags = windows.CREATE_NEW_PROCESS_GROUP
	}
	if nice > 0 {
		cmd.SysProcAttr.CreationFlags |= windows.BELOW_NORMAL_PRIORITY_CLASS
	}
	_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		g.kill()
		return group{}, err
	}
	var joinErr error
	err = cmd.Process.WithHandle(func(h uintptr) { joinErr = windows.AssignProcessToJobObject(job, windows.Handle(h)) })
	if errors.Join(err, joinErr) != nil {
		g.kill()
		g.kill = func() { _ = cmd.Process.Kill() }
	}
	return g, nil
}

// terminate kills at once: Windows has no signal that asks a program to end.
func (g group) terminate() { g.kill() }

func ending(*os.ProcessState) (signal string, peak uint64) { return "", 0 }
