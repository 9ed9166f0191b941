package golang

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestVisible(t *testing.T) {
	for file, want := range map[string]bool{
		"a.go": true, "shop/vendor/a.go": true, "myvendor/x/a.go": true,
		"vendor/x/a.go": false, "a/testdata/a.go": false, "_a/a.go": false, "a/.a.go": false,
	} {
		if visible(file) != want {
			t.Errorf("visible(%q) is not %t", file, want)
		}
	}
}

func TestDoubt(t *testing.T) {
	for flags, want := range map[string]string{
		"-race -pgo=off -n=false -run=": "",
		"'-ldflags=-X a=b -run'":        "",
		"-run=off":                      "GOFLAGS has -run",
		"--test.skip=X":                 "GOFLAGS has -skip",
		"-count=0":                      "GOFLAGS has -count=0",
		`"-toolexec=a b"`:               "GOFLAGS has -toolexec",
	} {
		if got := (&toolchain{flags: words(flags)}).doubt(gateTest); got != want {
			t.Errorf("%s: got %q, want %q", flags, got, want)
		}
	}
}

func TestAnalyzersAreThoseOfGoTest(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"go.mod": "module m\n", "a.go": "package m\n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	cmd := exec.Command("go", "test", "-n")
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOFLAGS=", "GOENV=off", "GOWORK=off")
	out, err := cmd.CombinedOutput()
	match := regexp.MustCompile(`vet(?:\.exe)?"? (-.*-printf.*) \S+vet\.cfg`).FindSubmatch(out)
	if err != nil || match == nil {
		t.Fatalf("%v:\n%s", err, out)
	}
	var want []string
	for flag := range strings.FieldsSeq(string(match[1])) {
		want = append(want, cmp.Or(analyzerNames[flag[1:]], flag[1:]))
	}
	if slices.Sort(want); !slices.Equal(testAnalyzers, want) {
		t.Fatalf("testAnalyzers is %q, but go test runs %q", testAnalyzers, want)
	}
}

func TestReportTakesReceiptsAndKeepsTheRest(t *testing.T) {
	const other = "# p\n" + receiptMark + ": {not JSON\n"
	report := vetReport{}
	rest := report.read([]byte(receiptMark + `: {"p":{"assign":[]}}` + "\n" + other + receiptMark + `: {"q":{}}` + "\n"))
	if report["p"]["assign"] == nil || report["q"] == nil || string(rest) != other {
		t.Fatalf("report %v, rest %q", report, rest)
	}
}

func TestSections(t *testing.T) {
	g := &graph{packages: map[string]*pkg{"p": {}, "p_test": {}, "c": {}}}
	type summary struct {
		pkg             string
		testOnly, fatal bool
	}
	for output, want := range map[string]summary{
		"# p\np.go:1:2: bad\n":                   {"p", false, true},
		"# p_test\nx.go:1:2: bad\n":              {"p_test", false, true},
		"# p_test [p.test]\nx_test.go:1: bad\n":  {"p", true, true},
		"# c_test\n# [c_test]\nvet: x.go:1: bad": {"c", true, true},
		"# c\n./c.go:5:2: warning: noisy\n":      {"c", false, false},
	} {
		if got := g.splitSections([]byte(output)); len(got) != 1 || (summary{got[0].pkg, got[0].testOnly, got[0].fatal}) != want {
			t.Errorf("%q: got %+v, want %+v", output, got, want)
		}
	}
}

func TestHeaderHoldsAllThatAListingReads(t *testing.T) {
	const imports = "\ufeff//go:build a\n\npackage p\n\nimport \"a\"\n\n// #include <b.h>\nimport (\n\t\"C\"\n)"
	for source, want := range map[string]string{
		imports + "\n\nfunc F() {}\n":              imports,
		"package p\n\nvar V int\n":                 "package p",
		imports + "\n\n//go:embed x\nvar X []byte": "",
		"package p\n\nimport (\n":                  "",
	} {
		if want == "" {
			want = source
		}
		if got := string(header([]byte(source))); got != want {
			t.Errorf("the header of %q is %q, want %q", source, got, want)
		}
	}
}
