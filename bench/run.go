package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

func runBenchmark(flags *flag.FlagSet) benchmark {
	repo := flags.String("repo", "", "measure the Go repository at `PATH`, which is cloned and never changed")
	commits := flags.Int("commits", 3, "gate the last `N` commits that touch Go files")
	rounds := flags.Int("rounds", 5, "repeat every scenario, the cold one too, `N` times")
	return func(ctx context.Context, l *lab) error {
		if *repo == "" || *commits < 0 || *rounds < 1 {
			return errors.New("give -repo PATH, with -commits of 0 or more and -rounds of 1 or more")
		}
		s, err := newSubject(ctx, l, *repo, *commits)
		if err != nil {
			return err
		}
		all := scenarios(s.revisions)
		for i := range *rounds {
			log.Printf("round %d of %d", i+1, *rounds)
			if err := playRound(ctx, l, s, all, i); err != nil {
				return err
			}
		}
		path, _ := filepath.Abs(*repo)
		start := s.revisions[0]
		fmt.Printf("%s from %.8s, modules `%s`. Rounds: %d; times are medians.\n%s\n\n%s\n", filepath.Base(path), start.commit,
			strings.Join(each(start.modules, func(m module) string { return m.dir }), "`, `"), *rounds, hardware(ctx, s.clone), comparison(all))
		fmt.Println("Counts are executed / reused / failed: Tollgate's units, and the packages that `go test` tested.")
		for _, note := range s.notes {
			fmt.Println(note)
		}
		return nil
	}
}

// scenario is one comparison. Each relies on the caches that those before it leave.
type scenario struct {
	name string
	revision
	base string // the commit that Tollgate measures the change against
	// ourTree and theirTree say where Tollgate and the go command run.
	ourTree, theirTree tree
	verbs              []string // of the go command
	limit              float64  // of the ratio of CPU

	ours, theirs samples
}

type tree int

const (
	sameTree  tree = iota // the clone, as it is
	freshTree             // a new worktree
	movedTree             // the clone, vetted and tested before, with the commit checked out
)

func scenarios(revisions []revision) []*scenario {
	start, test := revisions[0], []string{"test"}
	all := []*scenario{
		{name: "cold first run", revision: start, base: start.commit, verbs: test, limit: 1.15},
		{name: "unchanged rerun", revision: start, base: start.commit, verbs: test, limit: 0.1},
		{name: "fresh worktree", revision: start, base: start.commit, ourTree: freshTree, theirTree: freshTree, verbs: test, limit: 0.05},
	}
	for i, r := range revisions[1:] {
		all = append(all, &scenario{name: fmt.Sprintf("commit %.8s", r.commit), revision: r, base: revisions[i].commit,
			ourTree: freshTree, theirTree: movedTree, verbs: []string{"vet", "test"}, limit: 1})
	}
	return all
}

// playRound adds a sample to each side of each scenario. The sides share
// nothing but the module cache, and keep nothing from an earlier round.
func playRound(ctx context.Context, l *lab, s *subject, all []*scenario, round int) error {
	dir, start := fmt.Sprint("round-", round), s.revisions[0]
	var clones [2]place
	for i, name := range []string{"tollgate", "go"} {
		host, err := l.host(filepath.Join(dir, name), s.clone.goCache())
		if err != nil {
			return err
		}
		if clones[i], err = host.clone(ctx, s.clone.dir, "clone", start.commit); err != nil {
			return err
		}
	}
	vetted := false
	for i, sc := range all {
		if sc.theirTree == movedTree && !vetted {
			// Tollgate has vetted the starting commit, so the go command must have too.
			if _, err := runGo(ctx, clones[1], start.modules, "vet"); err != nil {
				return err
			}
			vetted = true
		}
		lane := fmt.Sprint("bench-", i)
		ours, ourErr := sc.ourTree.prepare(ctx, clones[0], lane, sc.commit)
		theirs, theirErr := sc.theirTree.prepare(ctx, clones[1], lane, sc.commit)
		if err := errors.Join(ourErr, theirErr); err != nil {
			return err
		}
		if err := sc.play(ctx, l, ours, theirs, round%2 == 1); err != nil {
			return fmt.Errorf("%s: %w", sc.name, err)
		}
	}
	if round == 0 {
		return nil // One round is left for -keep to show.
	}
	return os.RemoveAll(l.path(dir))
}

func (t tree) prepare(ctx context.Context, clone place, name, commit string) (place, error) {
	switch t {
	case freshTree:
		return clone.worktree(ctx, name, commit)
	case movedTree:
		return clone, clone.checkout(ctx, commit)
	default:
		return clone, nil
	}
}

// play measures both sides. They take turns to go first, since the second
// finds the toolchain in the page cache.
func (sc *scenario) play(ctx context.Context, l *lab, ours, theirs place, theirsFirst bool) error {
	var our, their sample
	steps := []func() error{
		func() (err error) { our, err = l.run(ctx, ours, "--base", sc.base); return err },
		func() (err error) { their, err = runGo(ctx, theirs, sc.modules, sc.verbs...); return err },
	}
	if theirsFirst {
		slices.Reverse(steps)
	}
	if err := settle(ctx); err != nil {
		return err
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	sc.ours, sc.theirs = append(sc.ours, our), append(sc.theirs, their)
	log.Printf("  %s: tollgate %s of CPU, %s; go %s, %s", sc.name, seconds(our.CPU), samples{our}.counts(), seconds(their.CPU), samples{their}.counts())
	return nil
}

// runGo measures "go VERB ./..." in every module, one command after another.
func runGo(ctx context.Context, checkout place, modules []module, verbs ...string) (s sample, err error) {
	for _, verb := range verbs {
		for _, m := range modules {
			r, err := m.of(checkout).verdict(ctx, "go", verb, "./...")
			if err != nil {
				return s, err
			}
			s.CPU, s.Wall, s.code = s.CPU+r.CPU, s.Wall+r.Wall, max(s.code, r.Code)
			for line := range strings.Lines(string(r.stdout)) {
				switch ok := strings.HasPrefix(line, "ok  \t"); {
				case ok && strings.Contains(line, "\t(cached)"):
					s.reused++
				case ok:
					s.executed++
				case strings.HasPrefix(line, "FAIL\t"):
					s.executed++
					s.failed++
				}
			}
		}
	}
	return s, nil
}

func comparison(all []*scenario) table {
	t := table{{"scenario", "beside", "Tollgate CPU", "go CPU", "ratio", "target", "result", "ratio by round", "Tollgate wall", "go wall", "Tollgate units", "go packages"}}
	for _, sc := range all {
		var ratios []float64
		for i, our := range sc.ours {
			ratios = append(ratios, our.CPU.Seconds()/sc.theirs[i].CPU.Seconds())
		}
		t.add(slices.Concat(
			[]string{sc.name, "`go " + strings.Join(sc.verbs, "` + `go ") + "`", seconds(sc.ours.cpu()), seconds(sc.theirs.cpu())},
			ratioCells(sc.ours.cpu(), sc.theirs.cpu(), sc.limit),
			[]string{span("%.3f", ratios), seconds(sc.ours.wall()), seconds(sc.theirs.wall()), sc.ours.counts(), sc.theirs.counts()})...)
	}
	return t
}
