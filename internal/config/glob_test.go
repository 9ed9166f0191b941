package config

import (
	"strings"
	"testing"
)

func wantAll(t *testing.T, label string, predicate func(string) bool, yes, no string) {
	t.Helper()
	for want, list := range map[bool]string{true: yes, false: no} {
		for _, item := range strings.Fields(list) {
			if predicate(item) != want {
				t.Errorf("%s: %s gives %v", label, item, !want)
			}
		}
	}
}

func TestMatch(t *testing.T) {
	for _, c := range []struct{ globs, yes, no string }{
		{"", "", "a ."},
		{"./a/", "a a/b/c ./a", "ab b/a ."},
		{"*.go", "a.go .go", "a/b.go"},
		{"**/*.{c,h}", "a.c x/y/a.h", "a.cc"},
		{"p/* !./p/old/ p/old/keep", "p/a p/a/b p/old/keep/x", "p p/old p/old/x"},
		{"!a a", "a", "b"},
		{".", ". a a/b", "../a /a"},
		{"**", ". a a/b", ""},
		{". !*", ".", "a a/b"},
		{"/etc ../x", "/etc/hosts ../x/y", "etc /usr x"},
	} {
		wantAll(t, c.globs, func(path string) bool { return Match(strings.Fields(c.globs), path) }, c.yes, c.no)
	}
}

func TestIsInert(t *testing.T) {
	wantAll(t, "defaults", new(Config).IsInert,
		`README.md a/Guide.MD README readme.txt LICENSE LICENSE-MIT LICENSE-APACHE-2.0 COPYING.LESSER docs/notes.txt logo.png
		.github/workflows/ci.yml .github/CODEOWNERS .gitlab-ci.yml renovate.json .github/renovate.json .gitignore a/.gitattributes
		.editorconfig .vscode/settings.json .idea/misc.xml testdata/README.md`,
		`data.txt requirements.txt CMakeLists.txt license.go LICENSE.go LICENSE-check.sh README.sh readme_gen.py changes
		LICENSE/main.go a.md/run.sh docs/conf.py .github/scripts/check.sh Makefile config.yaml a/testdata/golden.png
		fixtures/page.md .golangci.yml .env`)
	c := &Config{Inert: []string{"scripts", "!scripts/ci", "!spec/*.md"}, Gates: []Gate{{Inert: []string{"*.csv"}}}}
	wantAll(t, "configured", c.IsInert, "scripts/a.sh a.csv README.md", "scripts/ci/a.sh spec/a.md a.txt")
}

func TestNearest(t *testing.T) {
	if got := Nearest("TSET", []string{"format", "test", "lint"}); got != "test" {
		t.Errorf("got %q", got)
	}
	if got := Nearest("a", nil); got != "" {
		t.Errorf("got %q", got)
	}
}
