//go:build linux

package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

func goCgo(name, preamble, value string) string {
	return "package " + name + "\n\n/*\n" + preamble + "\n*/\nimport \"C\"\n\nfunc N() int { return int(" + value + ") }\n"
}

const goAssertedHeader = "#include <n.h>\n_Static_assert(VALUE == 1, \"wrong value\");"

func TestGoHeaderOutsideThePackage(t *testing.T) {
	t.Parallel()
	l := goLane(t, files{
		"include/n.h": "#define VALUE 1\n",
		"c/c.go":      goCgo("c", "#cgo CFLAGS: -I${SRCDIR}/../include\n#include <n.h>\n#warning noisy", "C.VALUE"),
		"a/a_test.go": goTest("a", "m/c", "c.N() == 1"), "b/b.go": goFile("b", ""),
	})
	l.run(0)
	l.at(l.Worktree("second")).run(0).executed()
	l.Write("go.mod", goMod+"\n// A comment changes nothing.\n")
	l.Write("c/c_test.go", goFile("c", ""))
	l.goPlan("test").executed("test:c")
	l.Git("checkout", "--", "go.mod")
	l.Remove("c/c_test.go")

	l.mustGo("test", "./a")
	l.Write("include/n.h", "#define VALUE 2\n")
	l.mustGo("test", "./a") // The go command alone misses it.
	l.Write("b/b.go", goFile("b", "", "var X int = `x`"))
	l.run(1).failed("test:a", "vet:b", "test:b").goChain("test:a", "include/n.h")
}

func TestGoStaticLibrary(t *testing.T) {
	t.Parallel()
	l := goLane(t, files{
		".gitignore":  "lib/\n",
		"c/c.go":      goCgo("c", "#cgo LDFLAGS: -L${SRCDIR}/../lib -ln\nint n(void);", "C.n()"),
		"c/c_test.go": goTest("c", "", "N() == 1"),
	})
	archive := func(n int) {
		l.Write("lib/n.c", fmt.Sprintf("int n(void) { return %d; }\n", n))
		cmd := exec.Command("sh", "-c", "cc -c n.c && ar rc libn.a n.o")
		cmd.Dir = l.Path("lib")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	archive(1)
	l.run(0, "test")
	l.run(0, "test").executed()
	archive(2)
	l.run(1, "test")
}

func TestGoHeaderOfADependency(t *testing.T) {
	t.Parallel()
	l := goLane(t, files{"a.go": goFile("m", "_x.test/c")}).goProxy(map[string]files{"x.test/c@v1.0.0": {"c.go": goCgo("c", goAssertedHeader, "1")}})
	l.mustGo("get", "x.test/c@v1.0.0")
	l = l.with("C_INCLUDE_PATH=" + filepath.Dir(l.put("include/n.h", "#define VALUE 1\n")))
	l.run(0, "vet")
	l.run(0, "vet").executed()
	l.put("include/n.h", "#define VALUE 2\n")
	l.tollgate("run", "vet").exits(1, "wrong value")
}

// A setting in the go command's own file changes which header is read.
func TestGoHeaderChosenBySavedSettings(t *testing.T) {
	t.Parallel()
	l := goLane(t, files{"c.go": goCgo("m", "#cgo CFLAGS: -I${SRCDIR}/one\n"+goAssertedHeader, "1"), "one/n.h": "#define VALUE 1\n"})
	l = l.with("GOENV=" + filepath.Join(l.outside, "env"))
	l.run(0, "vet")
	header := l.put("two/n.h", "#define VALUE 1\n")
	l.mustGo("env", "-w", "PKG_CONFIG="+filepath.Join(l.outside, "pkg-config"))
	l.Write("p.go", "package m\n\n// #cgo pkg-config: n\nimport \"C\"\n")
	l.put("pkg-config", "#!/bin/sh\n")
	l.run(0, "vet")
	l.mustGo("env", "-w", "PKG_CONFIG="+l.put("other-config", "#!/bin/sh\ncase $1 in --cflags) echo -I"+filepath.Dir(header)+";; esac\n"))
	l.run(0, "vet").executed("vet:.")
	l.put("two/n.h", "#define VALUE 2\n")
	l.tollgate("run", "vet").exits(1, "wrong value")
}

func TestGoAssemblyInclude(t *testing.T) {
	t.Parallel()
	l := goLane(t, files{
		"include/n.h":                  "#define VALUE 1\n",
		"a/a.go":                       goFile("a", "", "var N int64"),
		"a/a_" + runtime.GOARCH + ".s": "#include \"textflag.h\"\n#include \"../include/n.h\"\n\nDATA ·N(SB)/8, $VALUE\nGLOBL ·N(SB), NOPTR, $8\n",
		"a/a_test.go":                  goTest("a", "", "N == 1"),
	})
	l.run(0, "test")
	l.run(0, "test").executed()
	l.Write("include/n.h", "#define VALUE 2\n")
	l.run(1, "test").goChain("test:a", "include/n.h")
}
