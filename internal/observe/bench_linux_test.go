//go:build amd64 || arm64

package observe

import (
	"fmt"
	"os/exec"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
)

func init() {
	modes["stat"] = func(args []string) {
		for range must(strconv.Atoi(args[0])) {
			check(unix.Stat(args[1], &unix.Stat_t{}))
		}
	}
}

func BenchmarkCommand(b *testing.B) {
	b.Run("os-exec", func(b *testing.B) {
		for b.Loop() {
			check(exec.Command("/bin/true").Run())
		}
	})
	for _, observe := range []bool{false, true} {
		b.Run(fmt.Sprint("observe=", observe), func(b *testing.B) {
			for b.Loop() {
				must(Run(b.Context(), Command{Argv: []string{"/bin/true"}, Observe: observe}))
			}
		})
	}
}

func BenchmarkCall(b *testing.B) {
	s := newSandbox(b, "mkdir -p a/b/c; echo >a/b/c/f; ln -s a l")
	stat := func(name, path string, run func(script string)) {
		b.Run(name, func(b *testing.B) { run(fmt.Sprint("$H stat ", b.N, " ", path)) })
	}
	observed := func(script string) { s.observe(script) }
	stat("unobserved", "$PWD/a/b/c/f", s.plain)
	stat("absolute", "$PWD/a/b/c/f", observed)
	stat("relative", "a/b/c/f", observed)
	stat("symlink", "$PWD/l/b/c/f", observed)
}
