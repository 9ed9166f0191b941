package land

import (
	"context"
	"strings"

	"github.com/tollgate-ci/tollgate/internal/git"
)

// status is what git says of a checkout.
type status struct {
	head, branch string
	// paths differ from the head.
	paths []string
}

func readStatus(ctx context.Context, in git.Shell, options ...string) (s status, err error) {
	lines, err := in.Records(ctx, append([]string{"status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames"}, options...)...)
	// The number of fields in each kind of line, of which the last is the path.
	fields := map[byte]int{'1': 9, 'u': 11, '?': 2}
	for _, line := range lines {
		if head, ok := strings.CutPrefix(line, "# branch.oid "); ok {
			s.head = head
		} else if branch, ok := strings.CutPrefix(line, "# branch.head "); ok && branch != "(detached)" {
			s.branch = branch
		} else if n := fields[line[0]]; n > 0 {
			s.paths = append(s.paths, strings.SplitN(line, " ", n)[n-1])
		}
	}
	return s, err
}
