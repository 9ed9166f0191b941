// Package proc names a process so that another can later tell whether it is
// still running. A pid alone will not do: pids are reused, and mean nothing
// outside their boot and namespace.
package proc

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"sync"
)

// Owner identifies one process. Its JSON form is stored, so fields may be
// added but never renamed.
type Owner struct {
	PID int `json:"pid"`
	// Start is in clock ticks since boot on Linux, and in Unix milliseconds elsewhere.
	Start uint64 `json:"start,omitempty"`
	// Boot and Namespace say where PID and Start hold. They are empty where
	// start times are absolute and there are no namespaces.
	Boot      string `json:"boot,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	// Host is the host name on Linux, where images often share a machine id.
	Host string `json:"host,omitempty"`
	// Machine is a digest of the machine id, if there is one.
	Machine string `json:"machine,omitempty"`
}

// Liveness is what can be proven about an owner.
type Liveness int

// Only Dead allows what an owner holds to be reclaimed.
const (
	Unknown Liveness = iota
	Alive
	Dead
)

func (l Liveness) String() string {
	return [...]string{Unknown: "unknown", Alive: "alive", Dead: "dead"}[l]
}

// ErrGone reports that a process does not exist, or is a zombie.
var ErrGone = errors.New("no such process")

// here describes this process's surroundings: an Owner without PID and Start.
var here = sync.OnceValues(surroundings)

var self = sync.OnceValue(func() Owner {
	o, err := Of(os.Getpid())
	if err != nil {
		return Owner{PID: os.Getpid()}
	}
	return o
})

// Self returns the calling process. Where the system will not describe it, the
// result holds only a pid, and its liveness is Unknown.
func Self() Owner { return self() }

// Ancestors returns the calling process's ancestors, nearest first, as far as
// they could be seen at the first call.
func Ancestors() []Owner { return slices.Clone(ancestors()) }

var ancestors = sync.OnceValue(func() []Owner {
	var line []Owner
	for child, pid := Self(), os.Getppid(); ; {
		parent, err := Of(pid)
		// One that is younger than its child has only inherited the parent's pid.
		if err != nil || parent.Start > child.Start || slices.Contains(line, parent) {
			return line
		}
		line, child = append(line, parent), parent
		if pid, err = parentOf(pid); err != nil {
			return line
		}
	}
})

// Of returns the process that now has the given pid.
func Of(pid int) (Owner, error) {
	if !validPID(pid) {
		return Owner{}, fmt.Errorf("%d is not a process id", pid)
	}
	o, err := here()
	if err == nil {
		o.PID = pid
		o.Start, err = startTime(pid)
	}
	if err != nil {
		return Owner{}, fmt.Errorf("process %d: %w", pid, err)
	}
	return o, nil
}

// Liveness reports Dead only on proof: the pid is free, a zombie or another
// process's, or this machine has rebooted. What cannot be seen from here is Unknown.
func (o Owner) Liveness() Liveness {
	h, err := here()
	if err != nil || !validPID(o.PID) || o.Start == 0 || o.Host != h.Host || o.Machine != h.Machine {
		return Unknown
	}
	if o.Boot != h.Boot {
		// Without a machine id, another boot may be another machine of the same name.
		if o.Boot == "" || o.Machine == "" {
			return Unknown
		}
		return Dead
	}
	if o.Namespace != h.Namespace {
		return Unknown
	}
	switch start, err := startTime(o.PID); {
	case errors.Is(err, ErrGone):
		return Dead
	case err != nil:
		return Unknown
	case start != o.Start:
		return Dead
	}
	return Alive
}

func validPID(pid int) bool { return pid > 0 && pid <= math.MaxInt32 }

// machineDigest hides the machine id, which is confidential, because owners are exported.
func machineDigest(id string) string {
	sum := sha256.Sum256([]byte("tollgate machine\n" + id))
	return hex.EncodeToString(sum[:8])
}
