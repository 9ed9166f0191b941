//go:build !unix

package cli

// No process here is ended by a signal.
func signalNumber(string) int { return 0 }
