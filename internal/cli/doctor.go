package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tollgate-ci/tollgate/admission"
	"github.com/tollgate-ci/tollgate/cache/footprint"
	"github.com/tollgate-ci/tollgate/cas"
	"github.com/tollgate-ci/tollgate/cas/client"
	"github.com/tollgate-ci/tollgate/gates"
	"github.com/tollgate-ci/tollgate/internal/config"
	"github.com/tollgate-ci/tollgate/internal/git"
	"github.com/tollgate-ci/tollgate/internal/home"
	"github.com/tollgate-ci/tollgate/internal/land"
	"github.com/tollgate-ci/tollgate/internal/observe"
	"github.com/tollgate-ci/tollgate/internal/term"
	"github.com/tollgate-ci/tollgate/ledger"
	"github.com/tollgate-ci/tollgate/queue"
	"github.com/tollgate-ci/tollgate/queue/redislog"
)

// health is how well one thing works.
type health string

const (
	healthy health = "ok"
	limited health = "gap" // Tollgate works, with less
	broken  health = "fail"
)

type finding struct {
	Check  string `json:"check"`
	Status health `json:"status"`
	Detail string `json:"detail"`
}

type diagnosis struct {
	Outcome ledger.Outcome `json:"outcome"`
	Checks  []finding      `json:"checks"`
}

// add notes a check, which has the status otherwise if err is set.
func (d *diagnosis) add(check, detail string, err error, otherwise health) {
	f := finding{check, healthy, detail}
	if err != nil {
		if f.Status, f.Detail = otherwise, err.Error(); otherwise == broken {
			d.Outcome = ledger.Fail
		}
	}
	d.Checks = append(d.Checks, f)
}

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{Use: "doctor", Short: "Check this host and checkout, and name what is missing", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			d := &diagnosis{Outcome: ledger.Pass}
			a.examineHost(cmd.Context(), d)
			repo, err := a.repo(cmd.Context())
			if err != nil {
				d.add("repository", "", err, limited)
			} else {
				a.examineCheckout(cmd.Context(), d, repo)
				a.examineQueue(cmd.Context(), d)
			}
			var text strings.Builder
			for _, f := range d.Checks {
				fmt.Fprintf(&text, "%-4s %-11s %s\n", f.Status, f.Check, term.Line(f.Detail))
			}
			if err := report(a, d, text.String()); err != nil || d.Outcome == ledger.Pass {
				return err
			}
			return exitFailed
		}}
}

func (a *app) examineHost(ctx context.Context, d *diagnosis) {
	err := observe.Available()
	if err != nil {
		err = fmt.Errorf("%w; commands run unobserved, and are reused only if their gate declares `inputs`", err)
	}
	d.add("observer", "sees what a command reads, on "+runtime.GOOS+"/"+runtime.GOARCH, err, limited)
	if !footprint.Trusted {
		d.add("file times", "", errors.New("no change times here: every run hashes every input, and an edit undone during a run, time and all, goes unseen"), limited)
	}
	h, err := home.Open(a.env)
	if err != nil {
		d.add("home", "", err, broken)
		return
	}
	defer h.Close()
	d.add("key", fmt.Sprintf("%s, trusting %s", h.Key, count(len(h.Trust), "other key")), nil, broken)
	capacity, err := admission.MeasureCapacity()
	if err != nil {
		err = fmt.Errorf("%w; units run one at a time", err)
	}
	d.add("capacity", resources(capacity.Under(h.Admission().Caps)), err, limited)
	probe := []byte("tollgate doctor")
	err = cmp.Or(h.Store.Write(cas.Batch{Blobs: [][]byte{probe}}), h.Store.Verify(cas.Sum(probe)))
	usage, usageErr := h.Store.Usage()
	d.add("cache", fmt.Sprintf("%s of %s in %s", humanize.IBytes(uint64(usage.Bytes)), humanize.IBytes(uint64(usage.MaxBytes)), h.CacheDir), cmp.Or(err, usageErr), broken)
	examineServers(ctx, d, h.Host)
}

// serverPatience bounds the wait for all the servers together.
const serverPatience = 10 * time.Second

func examineServers(ctx context.Context, d *diagnosis, h config.Host) {
	ctx, cancel := context.WithTimeout(ctx, serverPatience)
	defer cancel()
	var asking sync.WaitGroup
	var cacheErr error
	if h.Cache != "" {
		asking.Go(func() { cacheErr = examineServer(ctx, h, h.Cache, false) })
	}
	errs := make([]error, len(h.Remote))
	for i, address := range h.Remote {
		asking.Go(func() { errs[i] = examineServer(ctx, h, address, true) })
	}
	asking.Wait()
	if h.Cache != "" {
		d.add("shared", h.Cache+" is a cache", cacheErr, broken)
	}
	for i, address := range h.Remote {
		d.add("remote", address+" executes", errs[i], broken)
	}
}

// examineServer requires a cache by SHA-256 and, if executes is set, that this host may execute there.
func examineServer(ctx context.Context, h config.Host, address string, executes bool) error {
	c, err := client.Dial(address, client.Options{Token: h.Token, CAFile: h.CAFile})
	if err != nil {
		return err
	}
	defer c.Close()
	able, err := repb.NewCapabilitiesClient(c.Conn()).GetCapabilities(ctx, &repb.GetCapabilitiesRequest{InstanceName: c.Instance()})
	switch {
	case err != nil:
		return fmt.Errorf("%s: %s; check the address, TOLLGATE_TOKEN and TOLLGATE_CA_FILE", address, status.Convert(err).Message())
	case !slices.Contains(able.GetCacheCapabilities().GetDigestFunctions(), repb.DigestFunction_SHA256):
		return fmt.Errorf("%s stores no blobs by SHA-256; check its configuration and the instance name", address)
	case !executes:
		return nil
	case !able.GetExecutionCapabilities().GetExecEnabled():
		return fmt.Errorf("%s does not execute; start it with --execute", address)
	}
	// Capabilities are the same for every caller. Waiting for no operation tests the token, and runs nothing.
	updates, err := repb.NewExecutionClient(c.Conn()).WaitExecution(ctx, &repb.WaitExecutionRequest{Name: "tollgate-doctor"})
	if err == nil {
		_, err = updates.Recv()
	}
	if s := status.Convert(err); s.Code() == codes.Unauthenticated || s.Code() == codes.PermissionDenied {
		return fmt.Errorf("%s: %s", address, s.Message())
	}
	return nil
}

func (a *app) examineCheckout(ctx context.Context, d *diagnosis, repo *git.Repo) {
	d.add("repository", repo.Root, nil, broken)
	if rep, err := a.plan(ctx, gates.Options{}); err != nil {
		d.add("gates", "", err, broken)
	} else {
		d.add("gates", fmt.Sprintf("%s, %d with evidence", count(len(rep.Units), "unit"), rep.Summary.Reused), nil, broken)
		for _, note := range rep.Notes {
			d.add("plan", "", errors.New(note), limited)
		}
	}
	var v ledger.Verified
	l, err := ledger.Open(gates.LedgerPath(repo.CommonDir))
	if err == nil {
		defer l.Close()
		v, err = l.Verify(ctx, ledger.VerifyOptions{})
	}
	d.add("ledger", count(int(v.Rows), "row")+", intact", err, broken)
}

func (a *app) examineQueue(ctx context.Context, d *diagnosis) {
	s, err := land.Open(ctx, land.Options{Dir: a.path("."), Env: a.env})
	if err != nil {
		severity := limited // A checkout need not have a target.
		if errors.Is(err, queue.ErrUnreachable) || a.getenv("TOLLGATE_QUEUE") != "" {
			severity = broken
		}
		d.add("queue", "", err, severity)
		return
	}
	defer s.Close()
	d.add("queue", "the log "+s.Log.Name()+" is whole", s.Connect(ctx), broken)
	if redis, ok := s.Log.(*redislog.Log); ok {
		problems, err := redis.Check(ctx)
		if len(problems) > 0 {
			err = errors.Join(errors.New(strings.Join(problems, "; ")), err)
		}
		d.add("redis", "persists every append, and evicts nothing", err, limited)
	}
}
