//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tollgate-ci/tollgate/internal/gittest"
)

// worktreeAt adds a worktree at a path of the test's choosing.
func (l *lane) worktreeAt(dir string) *gittest.Repo {
	l.t.Helper()
	l.Git("worktree", "add", "-q", "--detach", dir)
	repo := *l.Repo
	repo.Dir = dir
	return &repo
}

// spread gives a script two worktrees at different depths, in directories of their own.
func spread(t *testing.T, script string) (near, far *lane) {
	t.Helper()
	l, base := scripted(t, script, "", ""), t.TempDir()
	return l.at(l.worktreeAt(base + "/x/near")), l.at(l.worktreeAt(base + "/y/1/2/3/4/5/6/far"))
}

func TestFilesBesideTheCheckout(t *testing.T) {
	t.Parallel()
	for name, parent := range map[string]string{
		"dots": "in=..", "cd": "cd ..; in=.", "dirname": `in=$(dirname "$PWD")`, "after a probe": `test ! -e f; in=$(dirname "$PWD")`,
	} {
		t.Run(name+", read", func(t *testing.T) {
			t.Parallel()
			near, far := spread(t, parent+"; grep good $in/f")
			near.shell("echo good >../f")
			near.run(0)
			near.hits()
			far.run(1)
			near.at(near.worktreeAt(near.Path("ignored/nested"))).run(1)
			far.shell("echo evil >../f")
			far.run(1)
			far.shell("echo good >../f")
			far.hits()
			near.shell("echo evil >../f")
			near.run(1)
		})
		t.Run(name+", absent", func(t *testing.T) {
			t.Parallel()
			near, far := spread(t, parent+"; test ! -e $in/f")
			near.run(0)
			far.hits()
			far.shell("touch ../f")
			far.run(1)
			near.hits()
		})
	}
}

// Seen from the nested worktree, a file that is further up has become the parent's.
func TestAnAncestorsFileAtAnotherDistance(t *testing.T) {
	t.Parallel()
	l, base := scripted(t, `test ! -e "$(dirname "$PWD")/f"`, "", ""), t.TempDir()
	deep, shallow := l.at(l.worktreeAt(base+"/a/deep")), l.at(l.worktreeAt(base+"/shallow"))
	shallow.shell("touch ../f")
	deep.run(0)
	shallow.run(1)
}

func TestUpwardSearchFromADeeperCheckout(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"dirname": `d=$PWD; while test $d != /; do test ! -e $d/stop.rc; d=$(dirname $d); done`,
		"dots":    `d=.; until test $d -ef /; do test ! -e $d/stop.rc; d=$d/..; done`,
		"cd":      `while test $PWD != /; do test ! -e stop.rc; cd ..; done`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			near, far := spread(t, script)
			near.run(0)
			far.hits()
			far.shell("touch ../../../../../../../stop.rc")
			far.run(1)
			near.hits()
		})
	}
}

// Each gate reads the first checkout's data, wherever it runs.
func TestCheckoutReachedByName(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ setup, script string }{
		"script":        {`echo "grep good $PWD/data" >check.sh`, ""},
		"command":       {`printf 'gates:\n  check: grep good %s/data\n' $PWD >tollgate.yaml`, ""},
		"outside file":  {`echo $PWD >$OUTSIDE/lib.pth`, "grep good $(cat $OUTSIDE/lib.pth)/data"},
		"outside link":  {`ln -s $PWD $OUTSIDE/l`, "grep good $OUTSIDE/l/data"},
		"relative link": {`ln -sr $PWD $OUTSIDE/l`, "grep good $OUTSIDE/l/data"},
		"out and in":    {`echo "grep good ../$(basename $PWD)/data" >check.sh`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := scripted(t, c.script, "", c.setup)
			l.run(0)
			l.hits()
			other := l.at(l.Worktree("other"))
			l.shell(spoil)
			other.run(1)
		})
	}
}

func TestInstalledFilesThatEmbedTheRoot(t *testing.T) {
	t.Parallel()
	const install = `printf '#!/bin/sh\ngrep good %s/data\n' $PWD >ignored-shim; chmod +x ignored-shim`
	l := scripted(t, "./ignored-shim", "", install)
	other := l.at(l.Worktree("other"))
	l.with("PATH=" + l.Path("bin:") + l.getenv("PATH")).run(0)
	other = other.with("PATH=" + other.Path("bin:") + l.getenv("PATH"))
	other.shell(install)
	other.hits()
	// A copy still points at the checkout that it came from.
	other.shell("cp " + l.Path("ignored-shim") + " .")
	l.shell(spoil)
	other.run(1)
}

func TestAnotherHome(t *testing.T) {
	t.Parallel()
	l := scripted(t, "grep good ~/.rc", "", "")
	first, second := l.with("HOME="+t.TempDir()), l.at(l.Clone()).with("HOME="+t.TempDir())
	first.shell("echo good >~/.rc")
	first.run(0)
	second.run(1)
	second.shell("echo good >~/.rc")
	second.hits()
	second.shell("echo evil >~/.rc")
	second.run(1)
}

func TestReplayedOutputHasThisCheckoutsPaths(t *testing.T) {
	t.Parallel()
	l := scripted(t, `echo "warning: $PWD/data:1"`, "", "")
	l.run(0)
	other := l.at(l.Worktree("other"))
	if out := other.tollgate("run", "-v").exits(0, "reused check:.", "warning: "+other.Path("data:1")).stdout; strings.Contains(out, l.Dir) {
		t.Fatal(out)
	}
}

func TestEnvironmentRules(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		rules, variable string
		// sees is what the gate finds in the variable when the caller has "one".
		sees  string
		keyed bool
	}{
		"any variable":    {"", "MODE", "one", true},
		"time zone":       {"", "TZ", "one", true},
		"terminal":        {"", "TERM", "", false},
		"run id":          {"", "GITHUB_RUN_ID", "", false},
		"git's own":       {"pass: GIT_INDEX_FILE", "GIT_INDEX_FILE", "", false},
		"tollgate's own":  {"", "TOLLGATE_PARTY", "", false},
		"hide":            {"hide: 'MO*'", "MODE", "", false},
		"hide over pass":  {"hide: MODE, pass: MODE", "MODE", "", false},
		"pass":            {"pass: 'MO*'", "MODE", "one", false},
		"only, listed":    {"only: 'MO*'", "MODE", "one", true},
		"only, unlisted":  {"only: OTHER", "MODE", "", false},
		"only, by name":   {"only: TERM", "TERM", "one", true},
		"only, with pass": {"only: OTHER, pass: MODE", "MODE", "one", false},
		"set":             {"set: {MODE: fixed}, pass: MODE", "MODE", "fixed", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := scripted(t, `test "$(printenv `+c.variable+`)" = "`+c.sees+`"`, "env: {"+c.rules+"}", "")
			one, two := l.with(c.variable+"=one"), l.with(c.variable+"=two")
			one.run(0)
			if !c.keyed {
				two.hits()
			} else if reason := two.run(1).unit("check:.").Reason; reason != "variable "+c.variable+" changed" {
				t.Fatal(reason)
			}
			one.hits()
		})
	}
	l := scripted(t, `test $MODE = one`, "env: {set: {MODE: one}}", "")
	l.run(0)
	l.shell("sed -i s/one/two/ tollgate.yaml")
	l.run(1)
}

// stateFiles lists the regular files below a directory.
func stateFiles(t *testing.T, dir string) (found []string) {
	t.Helper()
	err := filepath.WalkDir(dir, func(path string, entry os.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			found = append(found, path)
		}
		return err
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("%s holds no files: %v", dir, err)
	}
	return found
}

func TestValuesOfVariablesAreNeverStored(t *testing.T) {
	t.Parallel()
	const secret = "s3cr3t-0f-th3-t3st"
	l := scripted(t, `test -n "$HASHED" -a -n "$PASSED"`, "env: {pass: PASSED}", "")
	l.with("HASHED="+secret, "PASSED="+secret).run(0)
	shown := l.with("HASHED="+secret+"2").tollgate("run", "--json").exits(1, "variable HASHED changed").stdout
	for _, path := range append(stateFiles(t, l.getenv("TOLLGATE_HOME")), stateFiles(t, l.Path(".git/tollgate"))...) {
		if data, _ := os.ReadFile(path); strings.Contains(string(data)+shown, secret) {
			t.Fatalf("%s or the report holds the value", path)
		}
	}
}
