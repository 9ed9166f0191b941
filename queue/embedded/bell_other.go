//go:build !linux

package embedded

import "time"

// Here waiters poll the bell's file.

func (*bell) wake() {}

func (*bell) sleep(tone, time.Duration) bool { return false }
