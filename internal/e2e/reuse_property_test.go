//go:build linux

package e2e

import (
	"flag"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/tollgate-ci/tollgate/gates"
	"github.com/tollgate-ci/tollgate/ledger"
)

// In these scripts @ stands for a path that all gates share, and % for one that
// only the gate itself writes.
var (
	randomPaths = []string{"a", "b", "d/a", "d/b", "ignored", "../beside", "$OUTSIDE/f"}
	randomSteps = []string{
		"! grep -qs evil @", "test -e @", "test ! -x @", "test ! -L @", "test ! -d @", "test -s @", `test "$MODE" != evil`,
		"! grep -rqs evil d", "test $(ls d | wc -l) != 3", "(cd d && ! grep -qs evil ../a)", "! cat @ | grep -q evil",
		"mkdir -p %", "mkdir %", "test ! -e % && echo >%", "echo >%", "rm -rf % && mkdir %", "rm -f % && cp a %", "echo >>% && test $(wc -l <%) != 3",
	}
	randomEdits = []string{
		"echo evil >@", "echo good >@", ": >@", "rm -rf @", "rm -rf @; echo good >@", "chmod +x @", "chmod -x @", "touch @",
		"rm -rf @; ln -s a @", "rm -f @; mkdir @", "mv @ d/moved", "cp -p @ ../was && echo evil >@ && touch -r ../was @",
		"rm -rf out/*", "rm -rf %; mkdir %", "rm -rf %; echo >%", "git checkout -q . && git clean -qfd",
	}
)

func TestReuseAgreesWithForce(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "10"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			_ = f.Value.Set(value)
			defer func() { _ = f.Value.Set(f.DefValue) }()
		}
	}
	const gateCount = 4
	var reused, reusedElsewhere, failed int
	rapid.Check(t, func(rt *rapid.T) {
		draw := func(scripts []string, gate int) string {
			path := rapid.SampledFrom(randomPaths).Draw(rt, "path")
			return strings.NewReplacer("@", path, "%", fmt.Sprint("out/", gate)).Replace(rapid.SampledFrom(scripts).Draw(rt, "script"))
		}
		config := "inert: ['**']\ngates:\n"
		for g := range gateCount {
			config += fmt.Sprintf("  g%d: %q\n", g, draw(randomSteps, g)+" && "+draw(randomSteps, g))
		}
		config += fmt.Sprintf("  build: %q\n  use: {needs: build, run: '! grep evil out/4/f'}\n", draw([]string{"rm -rf % && mkdir % && cat @ >%/f", "mkdir -p % && cp @ %/f"}, gateCount))
		main := newLane(t, files{"tollgate.yaml": config, ".gitignore": "ignored\nout\n", "a": "good\n", "b": "good\n", "d/a": "good\n", "d/b": "good\n"})
		lanes := []*lane{main.at(main.worktreeAt(t.TempDir() + "/one")), main.at(main.worktreeAt(t.TempDir() + "/deeper/two"))}
		for _, l := range lanes {
			l.shell("mkdir out; for f in ignored ../beside $OUTSIDE/f; do echo good >$f; done")
		}
		lanes[0].tollgate("run")
		for step := range 6 {
			l := lanes[1]
			if step > 0 {
				l = lanes[rapid.IntRange(0, 1).Draw(rt, "lane")].with("MODE=" + rapid.SampledFrom([]string{"", "", "", "evil"}).Draw(rt, "mode"))
				edit := exec.Command("sh", "-c", draw(randomEdits, rapid.IntRange(0, gateCount).Draw(rt, "gate")))
				edit.Dir, edit.Env = l.Dir, l.env
				_ = edit.Run() // An edit that does not apply is one more case of no change.
			}
			// The forced run keeps its evidence apart, and what it leaves is undone.
			l.shell("cp -a out ../saved")
			forced := l.with("TOLLGATE_HOME="+t.TempDir()).tollgate("run", "--json", "--force").report()
			l.shell("rm -r out; mv ../saved out")
			got := l.tollgate("run", "--json").report()
			if !maps.Equal(verdictsOf(got), verdictsOf(forced)) {
				rt.Fatalf("%s\nwith reuse:\n%s\nforced:\n%s", config, got, forced)
			}
			reused, failed = reused+got.Summary.Reused, failed+got.Summary.Failed
			if step == 0 && slices.ContainsFunc(got.Units, func(u *gates.Unit) bool { return u.Source == gates.Reused }) {
				reusedElsewhere++
			}
		}
	})
	if reused < 60 || reusedElsewhere < 5 || failed < 20 {
		t.Errorf("%d reuses, %d workspaces shared between worktrees and %d failures are too few to show anything", reused, reusedElsewhere, failed)
	}
}

func verdictsOf(r report) map[string]ledger.Outcome {
	verdicts := map[string]ledger.Outcome{}
	for _, u := range r.Units {
		verdicts[u.ID()] = u.Outcome
	}
	return verdicts
}
