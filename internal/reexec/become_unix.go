//go:build unix

package reexec

import (
	"os"
	"syscall"
)

// Become replaces this process with a program. It returns only on failure.
func Become(argv []string) error { return syscall.Exec(argv[0], argv, os.Environ()) }
