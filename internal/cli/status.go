package cli

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/tollgate-ci/tollgate/admission"
	"github.com/tollgate-ci/tollgate/internal/home"
)

type (
	statusDocument struct {
		Capacity admission.Resources `json:"capacity"`
		Reserved admission.Resources `json:"reserved"`
		Holders  []statusEntry       `json:"holders"`
		Waiters  []statusEntry       `json:"waiters"`
	}
	statusEntry struct {
		PID   int       `json:"pid"`
		Lane  string    `json:"lane"`
		Label string    `json:"label"`
		Since time.Time `json:"since"`
		// A holder has a share, and a waiter an obstacle.
		Share    *admission.Share   `json:"share,omitempty"`
		Resident uint64             `json:"resident,omitempty"`
		Obstacle admission.Obstacle `json:"waiting_for,omitempty"`
		Behind   int                `json:"more_waiting,omitempty"`
	}
)

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{Use: "status", Short: "Show who holds this host's capacity, and who waits for it", Args: cobra.NoArgs,
		RunE: a.withHome(func(h *home.Home) error {
			o := h.Admission()
			capacity, _ := admission.MeasureCapacity() // doctor says why not.
			doc := statusDocument{Capacity: capacity.Under(o.Caps), Holders: []statusEntry{}, Waiters: []statusEntry{}}
			processes, err := admission.Processes(o.Dir)
			if err != nil {
				return err
			}
			for _, p := range processes {
				doc.add(p)
			}
			return report(a, doc, doc.String())
		})}
}

func (d *statusDocument) add(p *admission.Process) {
	entry := func(label string, since time.Time) statusEntry {
		return statusEntry{PID: p.Owner.PID, Lane: p.Lane, Label: label, Since: since}
	}
	for _, h := range p.Holders {
		e := entry(h.Label, h.Started)
		e.Share, e.Resident = &h.Share, h.Resident
		d.Holders, d.Reserved.CPU, d.Reserved.Memory = append(d.Holders, e), d.Reserved.CPU+h.Share.CPU, d.Reserved.Memory+h.Share.Memory
	}
	for _, w := range p.Waiters {
		e := entry(w.Label, w.Since)
		e.Obstacle, e.Behind = w.Obstacle, w.Behind
		d.Waiters = append(d.Waiters, e)
	}
	if p.Joining != nil {
		e := entry(p.Joining.Label, p.Joining.Since)
		e.Obstacle = p.Joining.Obstacle
		d.Waiters = append(d.Waiters, e)
	}
}

func (d statusDocument) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "capacity: %s\nreserved: %s\n", resources(d.Capacity), resources(d.Reserved))
	var rows [][]string
	add := func(state string, e statusEntry, detail string) {
		rows = append(rows, []string{state, strconv.Itoa(e.PID), brief(time.Since(e.Since)), e.Label, e.Lane, detail})
	}
	for _, e := range d.Holders {
		add("running", e, fmt.Sprintf("%s, %s, using %s", resources(e.Share.Resources), count(e.Share.Workers, "worker"), humanize.IBytes(e.Resident)))
	}
	for _, e := range d.Waiters {
		detail := "for " + string(e.Obstacle)
		if e.Behind > 0 {
			detail += fmt.Sprintf(", with %d more", e.Behind)
		}
		add("waiting", e, detail)
	}
	return text.String() + table("nothing is running or waiting", []string{"STATE", "PID", "FOR", "WORK", "LANE", "DETAIL"}, rows)
}

func resources(r admission.Resources) string {
	return fmt.Sprintf("%s CPU and %s", humanize.FtoaWithDigits(r.CPU, 2), humanize.IBytes(r.Memory))
}
