// Package reexec lets a package run one of its functions as a separate process
// by starting the present executable again. It works from package
// initialisation, so a program that embeds Tollgate needs no hook in its main.
package reexec

import "os"

const prefix = "--tollgate-helper="

// Helper names one such function.
type Helper string

// Handle runs main and exits if this process was started as h. Call it from an
// init function.
func (h Helper) Handle(main func(args []string) int) {
	if len(os.Args) > 1 && os.Args[1] == prefix+string(h) {
		os.Exit(main(os.Args[2:]))
	}
}

// Argv returns the command line that starts h with args.
func (h Helper) Argv(args ...string) ([]string, error) {
	self, err := os.Executable()
	return append([]string{self, prefix + string(h)}, args...), err
}
