package git

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// lockWait bounds the retries of a command that meets another git's lock.
const lockWait = 10 * time.Second

// Shell runs git commands that may write, in one directory.
type Shell struct {
	Dir string
	// Config holds NAME=VALUE settings, and Env variables, for every command.
	Config, Env []string
}

// Shell returns a Shell at the root of the checkout.
func (r *Repo) Shell() Shell { return Shell{Dir: r.Root} }

// Feed runs git with an input, and returns its output as it is. While another
// git holds a lock that it needs, it tries again. It never removes a lock.
func (s Shell) Feed(ctx context.Context, stdin string, args ...string) (string, error) {
	var options []string
	for _, setting := range s.Config {
		options = append(options, "-c", setting)
	}
	for began, pause := time.Now(), 10*time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		out, err := runner{s.Dir, s.Env}.run(ctx, stdin, slices.Concat(options, args)...)
		failure, failed := errors.AsType[*Error](err)
		if failed {
			failure.Args = args
		}
		if !failed || !failure.locked() || time.Since(began) > lockWait {
			return string(out), err
		}
		time.Sleep(pause/2 + rand.N(pause))
	}
}

// locked also covers a tracking ref that another fetch has just moved.
func (e *Error) locked() bool {
	return strings.Contains(e.Stderr, ".lock': File exists") || e.Args[0] == "fetch" && strings.Contains(e.Stderr, "cannot lock ref") ||
		strings.Contains(e.Stderr, "could not lock config file")
}

// Text runs git, and returns its output without the final newline.
func (s Shell) Text(ctx context.Context, args ...string) (string, error) {
	out, err := s.Feed(ctx, "", args...)
	return strings.TrimSuffix(out, "\n"), err
}

// Do runs git for its effect.
func (s Shell) Do(ctx context.Context, args ...string) error {
	_, err := s.Feed(ctx, "", args...)
	return err
}

// Find is Text for a command that exits with 1 when there is no answer, which gives "".
func (s Shell) Find(ctx context.Context, args ...string) (string, error) {
	out, err := s.Text(ctx, args...)
	if e, ok := errors.AsType[*Error](err); ok && e.ExitCode == 1 {
		return "", nil
	}
	return out, err
}

// Records returns the output of a command that ends each record with a NUL.
func (s Shell) Records(ctx context.Context, args ...string) ([]string, error) {
	out, err := s.Feed(ctx, "", args...)
	return strings.FieldsFunc(out, func(c rune) bool { return c == 0 }), err
}
