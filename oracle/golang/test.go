package golang

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/tollgate-ci/tollgate/oracle"
)

// tester builds test binaries. Vetting is the vet gate's job, so it is not repeated.
type tester struct{ w *workspace }

// Build implements oracle.Builder.
func (t tester) Build(ctx context.Context, b oracle.Build) ([]oracle.Built, error) {
	flags := []string{"-vet=off", "-json=false"}
	if _, set := t.w.tools.flag("count"); !set {
		flags = append(flags, "-count=1")
	}
	if b.Timeout > 0 {
		flags = append(flags, "-timeout=0")
	}
	return t.w.build(ctx, b, "test", func(ctx context.Context, s *session, targets []*target) ([]byte, error) {
		return link(ctx, s, targets, flags)
	})
}

func link(ctx context.Context, s *session, targets []*target, flags []string) ([]byte, error) {
	kept, err := s.host.TempDir()
	if err != nil {
		return nil, err
	}
	argv, err := catcher.Argv(kept)
	if err != nil {
		return nil, err
	}
	code, output, err := s.run(ctx, "test", targets, append([]string{"-exec=" + quoted(argv)}, flags...)...)
	if err != nil {
		return nil, err
	}
	binaries, err := readCaught(kept)
	if err != nil {
		return nil, err
	}
	for _, t := range targets {
		dir := s.w.abs(t.pkg.Dir)
		c, ok := binaries[s.seen(dir)]
		if !ok {
			if code == 0 && !t.pkg.HasTests {
				s.built[t] = oracle.Built{}
			}
			continue
		}
		if s.dir != nil {
			if err := relocate(c.Argv[0], s.w.Root); err != nil {
				return nil, err
			}
		}
		s.built[t] = oracle.Built{Then: &oracle.Command{Argv: c.Argv, Dir: dir, Env: []string{"PATH=" + c.Path}}}
	}
	return output, nil
}

// readCaught returns what the catcher kept in dir, by package directory.
func readCaught(dir string) (map[string]caught, error) {
	entries, err := os.ReadDir(dir)
	all := map[string]caught{}
	for _, entry := range entries {
		var c caught
		// A catcher that was cut short leaves no record, and its package runs again.
		if data, _ := os.ReadFile(filepath.Join(dir, entry.Name(), caughtName)); json.Unmarshal(data, &c) == nil {
			all[c.Dir] = c
		}
	}
	return all, err
}
