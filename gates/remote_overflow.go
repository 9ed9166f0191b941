package gates

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"

	"github.com/tollgate-ci/tollgate/cache/footprint"
	"github.com/tollgate-ci/tollgate/cas"
	"github.com/tollgate-ci/tollgate/cas/client"
	"github.com/tollgate-ci/tollgate/internal/fault"
	"github.com/tollgate-ci/tollgate/internal/remote"
	"github.com/tollgate-ci/tollgate/ledger"
)

// maxMisfits is how many attempts in a row may come back useless before a remote
// is given up. By then its toolchain is probably not this host's.
const maxMisfits = 4

// overflow is a run's remote capacity. Nobody knows how much a service has, so
// each has at most one of the run's units in its queue, and is sent the next when
// it starts that one.
type overflow struct {
	r       *run
	remotes []*outlet
	files   *digests
	// free holds the remotes with none of this run's units queued.
	free chan *outlet

	once sync.Once
	stop context.CancelFunc
	wg   sync.WaitGroup
}

type outlet struct {
	*remote.Executor
	mu      sync.Mutex
	misfits int
	gone    bool
}

// openOverflow checks the addresses. It connects to none until the host is full.
func (r *run) openOverflow() (*overflow, error) {
	o := &overflow{r: r, files: &digests{byStamp: map[footprint.Stamp]cas.Digest{}}, free: make(chan *outlet, len(r.home.Remote)), stop: func() {}}
	for _, address := range r.home.Remote {
		x, err := remote.Dial(address, client.Options{Token: r.home.Token, CAFile: r.home.CAFile})
		if err != nil {
			o.close()
			return nil, fault.Usagef("TOLLGATE_REMOTE: %w", err)
		}
		o.remotes = append(o.remotes, &outlet{Executor: x})
	}
	return o, nil
}

func (o *overflow) close() {
	o.stop()
	o.wg.Wait()
	for _, x := range o.remotes {
		x.Close()
	}
}

// offers returns where remotes offer themselves, having sent each what all units share.
func (o *overflow) offers() <-chan *outlet {
	o.once.Do(func() {
		var ctx context.Context
		ctx, o.stop = context.WithCancel(context.Background())
		for _, x := range o.remotes {
			o.wg.Go(func() {
				if err := o.prepare(ctx, x); err == nil {
					o.free <- x
				} else if ctx.Err() == nil {
					o.giveUp(x, err)
				}
			})
		}
	})
	return o.free
}

func (o *overflow) prepare(ctx context.Context, x *outlet) error {
	if runtime.GOOS != "linux" {
		return errors.New("only a Linux host can send units")
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	program, err := o.files.file(self)
	if err != nil {
		return err
	}
	c, err := o.files.pack(o.r.repo.Root, o.r.first.snap.Files, nil, nil)
	if err != nil {
		return err
	}
	return x.Prepare(ctx, append(c.blobs, program)...)
}

func (o *overflow) giveUp(x *outlet, why error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if !x.gone {
		x.gone = true
		reason := fmt.Sprintf("the remote %s is not used, so its units run here: %v", x.Address, why)
		o.r.journal.add(ledger.Row{Kind: ledger.KindFallback, Reason: reason})
		o.r.note(reason)
	}
}

// judge keeps or drops a remote by how an attempt on it went.
func (o *overflow) judge(x *outlet, err error) {
	_, unfit := errors.AsType[*misfit](err)
	x.mu.Lock()
	if x.misfits++; err == nil {
		x.misfits = 0
	}
	spent := x.misfits >= maxMisfits
	x.mu.Unlock()
	if err != nil && (!unfit || spent) {
		o.giveUp(x, err)
	}
}

func (x *outlet) usable() bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return !x.gone
}
