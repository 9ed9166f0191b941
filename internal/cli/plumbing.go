package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tollgate-ci/tollgate/internal/land"
	"github.com/tollgate-ci/tollgate/queue"
)

// plumbingCommands are for an orchestrator that drives a window itself.
func (a *app) plumbingCommands() []*cobra.Command {
	ready := &cobra.Command{Use: "ready", Short: "Gate the lane's HEAD and queue it, for a window that you will drive", Args: cobra.NoArgs}
	change := changeFlags(ready)
	return []*cobra.Command{
		a.onQueue(ready, func(ctx context.Context, s *land.Session, _ []string) error {
			return a.landing(s.Land(ctx, *change, land.Signal))
		}),
		a.verb("wait [ENTRY]", "Serve the queue until your entry has its window, or has left", 0, 1,
			func(ctx context.Context, s *land.Session, args []string) error {
				e, err := s.Find(ctx, strings.Join(args, ""))
				if err != nil {
					return err
				}
				return a.landing(s.Await(ctx, e))
			}),
		a.verb("heartbeat", "Show that you are still using your window", 0, 0, a.inWindow(queue.Heartbeat)),
		a.verb("return", "Give your window back; the entry stays queued", 0, 0, a.inWindow(queue.Return)),
		a.verb("landed [COMMIT [ENTRY...]]", "Close your window, once the target holds the change", 0, 1+queue.DefaultSettings.MaxBatch, a.landed),
		a.verb("serve", "Hold custody and land detached entries, until --timeout or a signal", 0, 0,
			func(ctx context.Context, s *land.Session, _ []string) error {
				if err := s.Party().Serve(ctx); !errors.Is(ctx.Err(), context.DeadlineExceeded) {
					return land.Explain(err)
				}
				return report(a, recordDocument{Outcome: "served", Seq: s.Client.Position().Seq}, "")
			}),
	}
}

// inWindow sends a record that only the grantee may.
func (a *app) inWindow(kind queue.Type) queueAction {
	return func(ctx context.Context, s *land.Session, _ []string) error {
		id, err := s.InWindow(ctx, kind, 0)
		return a.sent(s, id, 0, err)
	}
}

func (a *app) landed(ctx context.Context, s *land.Session, args []string) error {
	var commit string
	if len(args) > 0 {
		commit, args = args[0], args[1:]
	}
	id, err := s.Report(ctx, 0, commit, args)
	return a.sent(s, id, 0, err)
}
