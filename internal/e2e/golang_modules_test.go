//go:build linux

package e2e

import (
	"archive/zip"
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tollgate-ci/tollgate/ledger"
)

func goModule(name string, lines ...string) string {
	return "module " + name + "\n\ngo 1.24\n" + strings.Join(lines, "\n") + "\n"
}

// goProxy publishes modules, keyed by PATH@VERSION, to a lane with a module cache of its own.
func (l *lane) goProxy(modules map[string]files) *lane {
	l.t.Helper()
	for id, content := range modules {
		name, version, _ := strings.Cut(id, "@")
		content["go.mod"] = goModule(name)
		var archive bytes.Buffer
		w := zip.NewWriter(&archive)
		for file, text := range content {
			f, err := w.Create(id + "/" + file)
			if err != nil {
				l.t.Fatal(err)
			}
			fmt.Fprint(f, text)
		}
		if err := w.Close(); err != nil {
			l.t.Fatal(err)
		}
		at := "proxy/" + name + "/@v/" + version
		l.put(at+".zip", archive.String())
		l.put(at+".mod", content["go.mod"])
		l.put(at+".info", fmt.Sprintf(`{"Version":%q}`, version))
	}
	return l.with("GOPROXY=file://"+l.outside+"/proxy", "GOMODCACHE="+l.outside+"/mod", "GOFLAGS=-modcacherw")
}

func goReleases() map[string]files {
	return map[string]files{
		"x.test/x@v1.0.0": {"x.go": goConst("x", 1), "off.go": "//go:build off\n\n" + goConst("x", 2)},
		"x.test/x@v1.1.0": {"x.go": goConst("x", 2)},
		"x.test/y@v1.0.0": {"y.go": goConst("y", 1)},
	}
}

func TestGoBumpRerunsOnlyItsUsers(t *testing.T) {
	t.Parallel()
	l := goLane(t, files{"a/a.go": goNeeds("a", "x.test/x", "x.N"), "b/b.go": goNeeds("b", "x.test/y", "y.N")}).goProxy(goReleases())
	l.mustGo("get", "x.test/x@v1.0.0", "x.test/y@v1.0.0")
	l.Commit("Require")
	l.run(0)
	l.mustGo("get", "x.test/x@v1.1.0")
	l.run(1).executed("vet:a", "test:a").failed("vet:a", "test:a").goChain("test:a", "go.mod")
	l.Git("checkout", "--", ".")
	l.run(0).executed()
	l.Write("go.sum", "")
	l.run(1, "vet").failed("vet:a", "vet:b")
}

func TestGoVendor(t *testing.T) {
	t.Parallel()
	l := goLane(t, files{"a/a.go": goNeeds("a", "x.test/x", "x.N"), "b/b.go": goFile("b", "")}).goProxy(goReleases())
	l.mustGo("get", "x.test/x@v1.0.0")
	l.run(0, "vet")
	l.mustGo("mod", "vendor")
	l.Commit("Vendor")
	l.run(0, "vet").goUnits("vet:a", "vet:b")
	for _, file := range []string{"vendor/x.test/x/x.go", "vendor/x.test/x/off.go"} {
		l.Write(file, goConst("x", 2))
		l.run(1, "vet").executed("vet:a").failed("vet:a")
		l.Git("checkout", "--", file)
	}
	l.Write("vendor/modules.txt", "")
	l.tollgate("run", "vet").exits(1, "inconsistent vendoring")
}

func TestGoNestedModulesAndReplace(t *testing.T) {
	t.Parallel()
	l := goLane(t, files{
		"go.mod": goModule("m", "require lib v0.0.0", "replace lib => ./lib"), "a/a.go": goNeeds("a", "lib", "lib.N"),
		"lib/go.mod": goModule("lib"), "lib/n.go": goConst("lib", 1), "lib/off.go": "//go:build off\n\n" + goConst("lib", 2),
		"tools/go.mod": goModule("tools"), "tools/t.go": goFile("tools", ""),
	})
	l.run(0, "vet").goUnits("vet:a", "vet:lib", "vet:tools")
	l.Write("lib/n.go", goConst("lib", 2))
	l.run(1, "vet").executed("vet:a", "vet:lib").failed("vet:a").goChain("vet:a", "lib/n.go", "lib")
	l.Git("checkout", "--", ".")
	l.Write("lib/off.go", goConst("lib", 2))
	l.run(1, "vet").failed("vet:a", "vet:lib")
}

func TestGoReplaceOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	l := goLane(t, files{"go.mod": goModule("m", "require lib v0.0.0", "replace lib => ../lib"), "a.go": goNeeds("m", "lib", "lib.N")})
	for n, side := range []string{"one", "two"} {
		l.put(side+"/lib/go.mod", goModule("lib"))
		l.put(side+"/lib/n.go", goConst("lib", n+1))
	}
	one := l.goWorktreeAt(filepath.Join(l.outside, "one/app"))
	one.run(0, "vet")
	l.goWorktreeAt(filepath.Join(l.outside, "one/beside")).run(0, "vet").executed()
	l.goWorktreeAt(filepath.Join(l.outside, "two/app")).run(1, "vet")
	l.put("one/lib/n.go", goConst("lib", 2))
	one.run(1, "vet")
}

func TestGoWork(t *testing.T) {
	t.Parallel()
	l := goLane(t, files{
		"go.mod": "", "go.work": "go 1.24\n\nuse (\n\t./app\n\t./lib\n)\n",
		"app/go.mod": goModule("app"), "app/a_test.go": goTest("app", "lib", "lib.N == 1"),
		"lib/go.mod": goModule("lib"), "lib/n.go": goConst("lib", 1),
		"out/go.mod": goModule("out"), "out/o.go": goFile("out", ""),
	})
	l.run(0, "test").goUnits("test:app", "test:lib", "test:out")
	l.at(l.Worktree("second")).run(0, "test").executed()
	l.with("GOWORK=off").run(1, "vet").failed("vet:app")
	l.Write("lib/n.go", goConst("lib", 2))
	l.Write("out/o.go", goFile("out", "_lib"))
	l.run(1, "test").failed("test:app", "test:out")
}

func TestGoWorkAboveTheCheckout(t *testing.T) {
	t.Parallel()
	l := goLane(t, files{"a.go": goNeeds("m", "x.test/x", "x.N")}).goProxy(goReleases())
	l.mustGo("get", "x.test/x@v1.0.0")
	l.Commit("Require")
	app := l.goWorktreeAt(filepath.Join(l.outside, "work/app"))
	l.put("work/go.work", "go 1.24\n\nuse (\n\t./app\n\t./other\n)\n")
	l.put("work/other/go.mod", goModule("other"))
	app.run(0, "vet")
	app.run(0, "vet").executed()
	// The other module provides no package, and yet moves a version.
	l.put("work/other/go.mod", goModule("other", "require x.test/x v1.1.0"))
	app.tollgate("run", "vet").exits(1, "[2]int")
	l.goWorktreeAt(filepath.Join(l.outside, "work/left-out")).run(0, "vet")
}

func TestGoDirectiveAndGodebug(t *testing.T) {
	t.Parallel()
	l := goLane(t, files{
		"a/a.go":      goFile("a", "", "func F() {\n\tfor range 1 {\n\t}\n}"),
		"b/b_test.go": goTest("b", "", "recovered() != nil", "func recovered() (r any) {\n\tdefer func() { r = recover() }()\n\tpanic(nil)\n}"),
	})
	l.run(0, "test")
	l.Write("go.mod", goMod+"\n// A comment changes nothing.\n")
	l.run(0, "test").executed()
	l.Write("go.mod", goModule("m", "godebug panicnil=1"))
	l.run(1, "test").failed("test:b")
	l.Write("go.mod", "module m\n\ngo 1.21\n")
	l.run(1, "test").failed("test:a")
}

func TestGoBrokenModuleRunsInFull(t *testing.T) {
	t.Parallel()
	l := goLane(t, files{"a/a.go": goFile("a", ""), "ok/go.mod": goModule("ok"), "ok/ok.go": goFile("ok", "")})
	l.run(0)
	l.Write("go.mod", "module m\n\nnonsense\n")
	l.run(1).executed("vet:.", "test:.").failed("vet:.", "test:.")
	if !slices.ContainsFunc(l.rows(ledger.KindFallback), func(row ledger.Row) bool { return strings.Contains(row.Reason, "no graph") }) {
		t.Fatal("the ledger does not record the fallback")
	}
}

func TestGoFirstRunKeepsWhatItDownloads(t *testing.T) {
	t.Parallel()
	l := goLane(t, files{"a.go": goNeeds("m", "x.test/x", "x.N")}).goProxy(goReleases())
	l.mustGo("get", "x.test/x@v1.0.0")
	l = l.with("GOMODCACHE=" + filepath.Join(l.outside, "empty"))
	l.run(0)
	l.run(0).executed()
}
