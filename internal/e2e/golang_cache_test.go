//go:build linux

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/tollgate-ci/tollgate/gates"
)

// These tests are about the go command's own cache, which every checkout shares.

func TestGoNewCommitCompilesOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	l := goLane(t, files{
		"a/a.go": goFile("a", "", goUnique()), "a/off.go": "//go:build off\n\npackage a\n",
		"b/b.go": goFile("b", "_m/a"), "c/c.go": goFile("c", "_m/b"),
	}).wrapGo(goBehindShim)
	l.put("tool", "#!/bin/sh\ncase $1:$TOOLEXEC_IMPORTPATH in */compile:m/*) echo $TOOLEXEC_IMPORTPATH >> \"$OUTSIDE/compiled\";; esac\nexec \"$@\"\n")
	l.run(0)
	l.Write("c/c.go", goFile("c", "_m/b", "const N = 1"))
	l.Commit("Edit")
	l.at(l.Worktree("second")).run(0).executed("format:c", "vet:c", "test:c")
	if got, want := l.lines("compiled"), []string{"m/a", "m/b", "m/c", "m/c"}; !slices.Equal(got, want) {
		t.Fatalf("compiled %q, want %q", got, want)
	}
}

// goFactsFirst has a finding in lib, which is first analysed for app's sake only.
func goFactsFirst(t *testing.T, mod string) *lane {
	t.Helper()
	return goLane(t, files{
		"go.mod": mod, "tollgate.yaml": "gates:\n  vet: {exclude: [lib]}\n",
		"lib/lib.go": goFile("lib", "", goUnique(), goSelfAssign), "app/app.go": goFile("app", "_m/lib"),
	})
}

// goLogVet is a script for wrapGo that keeps what each go vet answers.
const goLogVet = `
if [ "$1" = vet ]; then
	out=$("$GO" "$@" 2>&1)
	code=$?
	case $out in *self-assignment*) echo found;; *) echo clean;; esac >> "$OUTSIDE/answers"
	test -z "$out" || printf '%s\n' "$out" >&2
	exit $code
fi`

func TestGoVetIsNotFooledByAFactsOnlyRun(t *testing.T) {
	t.Parallel()
	const noShim = `for arg; do shift; case $arg in -toolexec=*) continue;; esac; set -- "$@" "$arg"; done`
	// Go 1.26 passes lib here. A release that does not must also find it without the shim.
	plain, unaided := goFactsFirst(t, goMod), "found"
	plain.mustGo("vet", "./app")
	if _, passed := plain.plainGo("vet", "./lib"); passed {
		unaided = "clean"
	}
	goEachMode(t, func(t *testing.T, mod string) {
		for script, want := range map[string][]string{
			"": {"found"},
			// Only the missing receipt makes the run ask again.
			noShim: {unaided, "found"},
		} {
			l := goFactsFirst(t, mod).wrapGo(script + goLogVet)
			l.run(0, "vet")
			l.Remove("tollgate.yaml")
			l.put("answers", "")
			l.run(1, "vet").executed("vet:lib").failed("vet:lib")
			if got := l.lines("answers"); !slices.Equal(got, want) {
				t.Fatalf("go vet answered %q, want %q", got, want)
			}
		}
	})
}

func TestGoVetIsApartFromTheUsersOwn(t *testing.T) {
	t.Parallel()
	goEachMode(t, func(t *testing.T, mod string) {
		l := goFactsFirst(t, mod).with("GOFLAGS=-trimpath").wrapGo(goLogVet)
		l.Remove("tollgate.yaml")
		l.mustGo("vet", "./app")
		l.run(1, "vet").failed("vet:lib")
		if got := l.lines("answers"); !slices.Equal(got, []string{"found"}) {
			t.Fatalf("go vet answered %q", got)
		}
	})
}

func TestGoVetReadsExcludedFilesAfresh(t *testing.T) {
	t.Parallel()
	l := goLane(t, files{"a.go": goFile("m", "", goUnique()), "off.go": "//go:build off\n\npackage m\n"})
	l.run(0)
	l.Write("off.go", "//go:build off\n\npackage m\n\n//go:debug panicnil=1\n")
	l.run(1).failed("vet:.", "test:.")
}

// Only with its tests does the package pass vet, and that is how go vet judges it.
func TestGoVetJudgesAPackageWithItsTests(t *testing.T) {
	t.Parallel()
	l := goLane(t, files{
		"a/a.go":      goFile("a", "fmt", "type T int", `func F(t T) string { return fmt.Sprintf("%s", t) }`),
		"a/a_test.go": goFile("a", "", `func (T) String() string { return "" }`),
		"b/b.go":      goFile("b", "_m/a"),
	})
	l.run(0, "vet")
	l.Remove("a/a_test.go")
	l.run(1, "vet").failed("vet:a")
}

// The compiler reads good source after the go command has hashed bad source.
func TestGoEditUnderTheCompilerIsNotCached(t *testing.T) {
	t.Parallel()
	goEachMode(t, func(t *testing.T, mod string) {
		unique := goUnique()
		l := goLane(t, files{"go.mod": mod, "a/a.go": goFile("a", "", unique, "const N = 2"), "b/b.go": goNeeds("b", "m/a", "a.N")}).wrapGo(goBehindShim)
		l.put("good", goFile("a", "", unique, "const N = 1"))
		l.put("tool", fmt.Sprintf(`#!/bin/sh
case $1:$TOOLEXEC_IMPORTPATH in */compile:m/a) test -e "$OUTSIDE/bad" || {
	cp %[1]q "$OUTSIDE/bad" && cp "$OUTSIDE/good" %[1]q && "$@"
	exec cp "$OUTSIDE/bad" %[1]q
};; esac
exec "$@"
`, l.Path("a/a.go")))
		if a := l.run(1, "vet").failed("vet:b").unit("vet:a"); !strings.Contains(a.NotKept, "a/a.go changed") {
			t.Fatalf("the pass of an edited package was kept: %q", a.NotKept)
		}
		l.run(1, "vet").failed("vet:b")
	})
}

func TestGoEditDuringTheBuildIsNotEvidence(t *testing.T) {
	t.Parallel()
	good := files{"go.mod": goMod, "a/a.go": goFile("a", "", "func F() {\n\tfor range 1 {\n\t}\n}"), "a/off.go": "//go:build off\n\npackage a\n", "b/b.go": goFile("b", "_m/a")}
	for file, bad := range (files{"go.mod": "module m\n\ngo 1.21\n", "a/a.go": goNeeds("a", "", "2"), "a/off.go": goNeeds("a", "", "2")}) {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			l := goLane(t, good)
			l.Write(file, bad)
			l.put("good", good[file])
			l = l.wrapGo(fmt.Sprintf(`if [ "$1" = vet ] && [ ! -e "$OUTSIDE/bad" ]; then
	cp %[1]s "$OUTSIDE/bad" && cp "$OUTSIDE/good" %[1]s && sleep 0.05 && "$GO" "$@"
	exec cp "$OUTSIDE/bad" %[1]s
fi`, file))
			l.tollgate("run", "vet") // Either verdict is fair.
			l.run(1, "vet").failed("vet:a", "vet:b")
		})
	}
}

// goEdit is one random change to the packages p0, p1 and p2.
func goEdit(t *rapid.T, l *lane) {
	i := rapid.IntRange(0, 2).Draw(t, "package")
	name, n := fmt.Sprint("p", i), rapid.IntRange(1, 2).Draw(t, "n")
	dep := fmt.Sprint("p", (i+n)%3)
	switch edit := rapid.SampledFrom([]string{"constant", "import", "constraint", "finding", "test", "fixture", "delete", "revert"}).Draw(t, "edit"); edit {
	case "constant":
		l.Write(name+"/n.go", goConst(name, n))
	case "import":
		l.Write(name+"/use.go", goNeeds(name, "m/"+dep, dep+".N"))
	case "constraint":
		l.Write(name+"/tagged.go", "//go:build "+[]string{"off", "!off"}[n-1]+"\n\n"+goNeeds(name, "", "N + 1"))
	case "finding":
		l.Write(name+"/finding.go", []string{goFile(name, "", goSelfAssign), goFile(name, "fmt", goBadPrintf)}[n-1])
	case "test":
		l.Write(name+"/x_test.go", goTest(name+"_test", "m/"+dep, dep+".N == 1"))
	case "fixture":
		l.Write("fixture", "")
	case "delete":
		_ = os.Remove(l.Path(name + "/n.go")) // It may be gone already.
	case "revert":
		l.Git("checkout", "--", ".")
		l.Git("clean", "--force", "--quiet", "-d")
	}
}

func TestGoReuseEqualsForce(t *testing.T) {
	t.Parallel()
	start := goLane(t, files{
		"tollgate.yaml": "inert: [fixture]\n",
		"p0/n.go":       goConst("p0", 1), "p1/n.go": goConst("p1", 1), "p2/n.go": goConst("p2", 1),
		"p1/use.go":    goNeeds("p1", "m/p0", "p0.N"),
		"p2/x_test.go": goTest("p2", "os m/p1", "p1.N == 1 && absent()", "func absent() bool {\n\t_, err := os.Stat(\"../fixture\")\n\treturn err != nil\n}"),
	})
	start.run(0)
	// rapid's count of checks is a flag that the whole package shares, so draw by seed.
	for seed := range 3 {
		l := start.at(start.Clone())
		for step := range 2 {
			rapid.Custom(func(t *rapid.T) bool {
				for range rapid.IntRange(1, 2).Draw(t, "edits") {
					goEdit(t, l)
				}
				return true
			}).Example(seed*10 + step)
			reused, forced := l.tollgate("run", "--json").report(), l.tollgate("run", "--json", "--force").report()
			if reused.Outcome != forced.Outcome || !slices.EqualFunc(reused.Units, forced.Units, func(a, b *gates.Unit) bool { return a.ID() == b.ID() && a.Outcome == b.Outcome }) {
				t.Fatalf("seed %d, step %d:\n%s\nwith reuse:\n%swith --force:\n%s", seed, step, l.Git("status", "--short"), reused, forced)
			}
		}
	}
}

func TestGoSavedSettingsAreSeenAtOnce(t *testing.T) {
	t.Parallel()
	l := goLane(t, files{"a.go": goFile("m", ""), "tagged.go": "//go:build tagged\n\n" + goFile("m", "", goSelfAssign)})
	l = l.with("GOENV="+l.put("goenv", ""), "GOFLAGS=")
	l.run(0, "vet")
	l.run(0, "vet").executed()
	l.put("goenv", "GOFLAGS=-tags=tagged\n")
	l.run(1, "vet")
}

func TestGoBodyEditListsNothingButANewImportDoes(t *testing.T) {
	t.Parallel()
	l := goLane(t, files{"a/a.go": goFile("a", ""), "b/b.go": goConst("b", 1)}).wrapGo(`echo "$1" >> "$OUTSIDE/verbs"`)
	l.run(0, "vet")
	l.put("verbs", "")
	l.Write("a/a.go", goFile("a", "", "const N = 1"))
	if l.run(0, "vet").executed("vet:a"); slices.Contains(l.lines("verbs"), "list") {
		t.Fatal("an edit below the imports listed packages")
	}
	l.Write("a/a.go", goNeeds("a", "m/b", "b.N"))
	l.run(0, "vet")
	l.Write("b/b.go", goConst("b", 2))
	l.run(1, "vet").failed("vet:a")
}

// This flag changes no listing, so only "go env" can tell of it.
func TestGoSavedFlagThatChangesNoFileIsSeen(t *testing.T) {
	t.Parallel()
	l := goLane(t, files{"a_test.go": goTest("m", "", "!testing.Short()")})
	l = l.with("GOENV="+l.put("goenv", ""), "GOFLAGS=")
	l.run(0, "test")
	l.run(0, "test").executed()
	l.put("goenv", "GOFLAGS=-short\n")
	l.run(1, "test")
}
