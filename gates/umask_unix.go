//go:build unix

package gates

import "syscall"

func setUmask(mask int) { syscall.Umask(mask) }
