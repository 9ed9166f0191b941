//go:build linux

package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tollgate-ci/tollgate/gates"
	"github.com/tollgate-ci/tollgate/internal/jobs"
	"github.com/tollgate-ci/tollgate/internal/land"
	"github.com/tollgate-ci/tollgate/ledger"
	"github.com/tollgate-ci/tollgate/queue"
)

// apiClient calls a service's HTTP API.
type apiClient struct{ *service }

func apiSite(t *testing.T, config string) landSite {
	t.Helper()
	l := newLane(t, files{"tollgate.yaml": config, "p/base": "true\n"})
	return landSite{l, l.Repo}
}

// send makes a request such as "GET /v1/jobs". Headers are names and values in turn.
func (a apiClient) send(request, body string, headers ...string) *http.Response {
	a.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	ctx, cancel := context.WithTimeout(a.t.Context(), patience)
	a.t.Cleanup(cancel)
	r, err := http.NewRequestWithContext(ctx, method, a.http+path, strings.NewReader(body))
	landSame(a.t, request, err, nil)
	r.Header.Set("Authorization", "Bearer "+a.token)
	r.Header.Set("Content-Type", "application/json")
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	res, err := http.DefaultClient.Do(r)
	landSame(a.t, request, err, nil)
	return res
}

func apiCall[T any](a apiClient, status int, request, body string, headers ...string) (doc T) {
	a.t.Helper()
	res := a.send(request, body, headers...)
	defer res.Body.Close()
	data, err := io.ReadAll(res.Body)
	if err != nil || res.StatusCode != status || json.Unmarshal(data, &doc) != nil {
		a.t.Fatalf("%s %s: %s, want %d: %s %v", request, body, res.Status, status, data, err)
	}
	return doc
}

// apiBody names a lane's checkout, with more members.
func apiBody(l *lane, members ...string) string {
	return "{" + strings.Join(append(members, fmt.Sprintf(`"checkout":%q`, l.Dir)), ",") + "}"
}

func (a apiClient) submit(what, body string, headers ...string) string {
	a.t.Helper()
	return apiCall[jobs.Job](a, http.StatusAccepted, "POST /v1/"+what, body, headers...).ID
}

// reaches waits until a job has a state, followed by its wait or outcome if it has one.
func (a apiClient) reaches(id, want string) (j jobs.Job) {
	a.t.Helper()
	eventually(a.t, "a job is "+want, func() bool {
		j = apiCall[jobs.Job](a, http.StatusOK, "GET /v1/jobs/"+id, "")
		if got := strings.TrimSpace(fmt.Sprintf("%s %s%s", j.State, j.WaitingFor, j.Outcome)); got == want {
			return true
		} else if !j.Ended.IsZero() {
			a.t.Fatalf("the job is %s, want %s: %s %s", got, want, j.Error, j.Result)
		}
		time.Sleep(20 * time.Millisecond)
		return false
	})
	return j
}

func apiResult[T any](t *testing.T, j jobs.Job) T {
	t.Helper()
	return decode[T](result{t: t, stdout: string(j.Result)})
}

func (a apiClient) queued() int {
	a.t.Helper()
	return len(apiCall[queue.State](a, http.StatusOK, "GET /v1/queue", "").Entries)
}

func (a apiClient) end(s syscall.Signal) result {
	a.signal(s)
	return a.wait()
}

// until reads a stream through the first event that holds all the texts, and returns its events.
func (a apiClient) until(stream *http.Response, texts ...string) (events []string) {
	a.t.Helper()
	defer stream.Body.Close()
	var event string
	for lines := bufio.NewScanner(stream.Body); lines.Scan(); {
		if event += lines.Text() + "\n"; lines.Text() != "" {
			continue
		}
		if strings.Contains(event, "event: ") {
			events = append(events, event)
		}
		if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(event, text) }) {
			return events
		}
		event = ""
	}
	a.t.Fatalf("no event has %q among %q", texts, events)
	return nil
}

func TestAPIRunsAndFollows(t *testing.T) {
	t.Parallel()
	s := apiSite(t, landConfig)
	a := apiClient{s.serve()}
	stream := a.send("GET /v1/events", "")
	id := a.submit("runs", "", "Idempotency-Key", "k")
	events := a.until(stream, id, `"outcome":"pass"`)
	if !strings.HasPrefix(events[0], "id: 1\nevent: job\n") || !strings.Contains(events[0], `"accepted"`) {
		t.Fatalf("got %q", events)
	}
	report{apiResult[gates.Report](t, a.reaches(id, "done pass")), t}.executed("check:p/base")
	s.run(0).executed() // The command line reuses it.

	a.end(syscall.SIGKILL)
	a = apiClient{s.serve()}
	landSame(t, "a repeat", a.submit("runs", " { } ", "Idempotency-Key", "k"), id)
	apiCall[struct{}](a, http.StatusConflict, "POST /v1/runs", `{"force":true}`, "Idempotency-Key", "k")
	apiCall[struct{}](a, http.StatusConflict, "POST /v1/landings", "", "Idempotency-Key", "k")
	resumed := a.until(a.send("GET /v1/events?after=0", "", "Last-Event-ID", "1"), `"outcome":"pass"`)
	landSame(t, "the resumed events", fmt.Sprint(resumed), fmt.Sprint(events[1:]))

	s.Write("p/base", "echo broken; false\n")
	if j := a.reaches(a.submit("runs", ""), "done fail"); !strings.Contains(string(j.Result), `"output":"broken\n"`) {
		t.Errorf("got %s", j.Result)
	}
	landSame(t, "jobs", len(apiCall[map[string][]jobs.Job](a, http.StatusOK, "GET /v1/jobs?state=done", "")["jobs"]), 2)
}

func TestAPIRunWaitsForAdmissionAndOutlivesTheService(t *testing.T) {
	t.Parallel()
	l := heldLane(t, "first cpu: 1", "second cpu: 1")
	holder := l.sibling("holder")
	holding := holder.holding("first")
	a := apiClient{l.with("TOLLGATE_MAX_WAIT=1s").serve()}
	id := a.submit("runs", `{"gates":["second"]}`)
	a.reaches(id, "waiting admission")
	eventually(t, "the host's bound on a wait has passed", func() bool {
		return slices.ContainsFunc(l.rows(ledger.KindAdmission), func(row ledger.Row) bool { return row.Outcome == ledger.Refused })
	})
	eventually(t, "the run is made again", func() bool { return len(l.rows(ledger.KindRun)) > 2 })
	a.reaches(id, "waiting admission")
	holder.release()
	holding.wait().exits(0)
	for i, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		eventually(t, "the gate runs", func() bool { return len(l.lines("main.second")) > i })
		a.reaches(id, "running")
		a.end(signal)
		a = apiClient{l.serve()}
	}
	l.release()
	landSame(t, "attempts", a.reaches(id, "done pass").Attempts, 3)
}

// apiHeld starts a landing, and returns once its window's gate is waiting.
func (s landSite) apiHeld(a apiClient, l *lane) (id string, release func()) {
	before, hold := len(s.lines("gated")), s.put("hold", "")
	id = a.submit("landings", apiBody(l))
	eventually(s.t, "the batch is being gated", func() bool { return len(s.lines("gated")) > before })
	return id, func() { landSame(s.t, "releasing the gate", os.Remove(hold), nil) }
}

func TestAPILandingsWaitAndCancel(t *testing.T) {
	t.Parallel()
	landRemote(t, files{"tollgate.yaml": landHold}, func(t *testing.T, s landSite) {
		// They share a party, as well as a process.
		a := apiClient{s.with("TOLLGATE_PARTY=fleet").serve()}
		lanes := map[string]*lane{}
		for _, name := range []string{"a", "b", "c", "d"} {
			lanes[name] = s.branch(name, files{"p/" + name: "true\n"})
		}
		first, release := s.apiHeld(a, lanes["a"])
		again, second, third := a.submit("landings", apiBody(lanes["a"])), a.submit("landings", apiBody(lanes["b"])), a.submit("landings", apiBody(lanes["c"]))
		a.reaches(again, "waiting lane")
		a.reaches(second, "waiting queue")
		a.reaches(third, "waiting queue")
		a.reaches(a.submit("landings", apiBody(lanes["d"], `"timeout_seconds":1`)), "expired")
		a.submit("jobs/"+third+"/cancel", "")
		a.reaches(third, "cancelled")
		release()
		a.reaches(first, "done landed")
		a.reaches(second, "done landed")
		landSame(t, "already", apiResult[land.Report](t, a.reaches(again, "done landed")).Already, true)
		landSame(t, "entries", a.queued(), 0)
		s.history("a", "b")
	})
}

func TestAPILandingAfterAKill(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		meanwhile func(s landSite, l *lane)
		end       string
		history   []string
	}{
		"untouched": {func(landSite, *lane) {}, "done landed", []string{"a"}},
		"moved":     {func(_ landSite, l *lane) { l.landCommit("unasked", files{"p/b": "true\n"}) }, "failed", nil},
		"removed":   {func(s landSite, l *lane) { s.Git("worktree", "remove", l.Dir) }, "failed", nil},
		"landed and moved": {func(_ landSite, l *lane) {
			l.landExits(0)
			l.landCommit("unasked", files{"p/b": "true\n"})
		}, "done landed", []string{"a"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := apiSite(t, landHold)
			l, a := s.branch("a", files{"p/a": "true\n"}), apiClient{s.serve()}
			id, release := s.apiHeld(a, l)
			a.end(syscall.SIGKILL)
			release()
			c.meanwhile(s, l)
			a = apiClient{s.serve()}
			a.reaches(id, c.end)
			landSame(t, "entries", a.queued(), 0)
			s.history(c.history...)
		})
	}
}

func TestAPIDrivesAWindow(t *testing.T) {
	t.Parallel()
	s := apiSite(t, landConfig).published()
	l, a := s.branch("a", files{"p/a": "true\n"}), apiClient{s.serve("--custody")}
	boss := apiBody(l, `"party":"boss"`)
	ask := func() string {
		rep := apiResult[land.Report](t, a.reaches(a.submit("windows", boss), "done granted"))
		landSame(t, "the base", rep.Base, s.tip())
		return fmt.Sprint("POST /v1/windows/", rep.Window)
	}
	first := ask()
	apiCall[struct{}](a, http.StatusOK, first+"/heartbeat", boss)
	apiCall[struct{}](a, http.StatusConflict, first+"/heartbeat", apiBody(l))
	apiCall[struct{}](a, http.StatusOK, first+"/return", boss)
	second := ask()
	apiCall[struct{}](a, http.StatusConflict, first+"/heartbeat", boss)
	apiCall[struct{}](a, http.StatusConflict, second+"/landed", boss)
	l.Git("push", "-q", "origin", "HEAD:main")
	apiCall[struct{}](a, http.StatusConflict, first+"/landed", boss)
	apiCall[struct{}](a, http.StatusOK, second+"/landed", boss)
	landSame(t, "entries", a.queued(), 0)
}

func TestAPICustodyOutlivesErrors(t *testing.T) {
	t.Parallel()
	s := apiSite(t, landConfig)
	other := s.at(apiSite(t, landConfig).Repo)
	l := s.branch("a", files{"p/a": "true\n"})
	l.landExits(0, "--detach")
	s.Write("tollgate.yaml", "nonsense: 1\n")
	a := apiClient{s.serve("--custody", "--repo", s.Dir, "--repo", other.Dir)}
	eventually(t, "custody fails", func() bool { return strings.Contains(a.stderr.String(), "custody failed") })

	sound := landSite{other, other.Repo}
	b := sound.branch("b", files{"p/b": "true\n"})
	a.reaches(a.submit("landings", apiBody(b, `"detach":true`)), "done queued")
	eventually(t, "the sound repository lands", func() bool { return sound.tip() == b.Git("rev-parse", "HEAD") })

	s.Write("tollgate.yaml", landConfig)
	eventually(t, "the mended one lands", func() bool { return s.tip() == l.Git("rev-parse", "HEAD") })
	a.end(syscall.SIGTERM).exits(0)
	if left := decode[queue.State](s.tollgate("queue", "status", "--json").exits(0)).Custodian; left != nil {
		t.Errorf("custody is still with %s", left.Party)
	}
}

// apiSweepConfig has a gate that depends on what evidence does not cover.
func apiSweepConfig(l *lane) string {
	return fmt.Sprintf(`caches: [%q]
inert: ["d/**"]
gates:
  check: {run: 'echo check >> "$OUTSIDE/runs"', cpu: 0.1}
  slow:
    when: landing
    cpu: 0.1
    run: echo slow >> "$OUTSIDE/swept"; while test -e "$OUTSIDE/hold"; do sleep 0.02; done; ! cat "$OUTSIDE/rot"
`, l.outside)
}

// swept waits until the sweep of a tip has reached a state.
func (a apiClient) swept(tip string, state jobs.SweepState) {
	a.t.Helper()
	a.until(a.send("GET /v1/events?after=0", ""), "event: sweep", tip, fmt.Sprintf(`"state":%q`, state))
}

func TestAPISweeps(t *testing.T) {
	t.Parallel()
	s := apiSite(t, landConfig)
	tip := s.landCommit("configure", files{"tollgate.yaml": apiSweepConfig(s.lane)})
	a := apiClient{s.serve("--sweep", "1h")}
	a.swept(tip, jobs.Swept)

	// Only a run that reuses nothing can find this.
	s.put("rot", "rotten\n")
	for _, name := range []string{"1", "2"} {
		a.swept(s.landCommit(name, files{"d/f": name}), jobs.Swept)
	}
	hold, killed := s.put("hold", ""), s.landCommit("3", files{"d/f": "3"})
	eventually(t, "the fourth sweep runs", func() bool { return len(s.lines("swept")) == 4 })
	log := a.end(syscall.SIGKILL).stderr
	a = apiClient{s.serve("--sweep", "1h")}
	a.swept(killed, jobs.Interrupted)

	running := s.landCommit("4", files{"d/f": "4"})
	a.swept(running, jobs.Sweeping)
	s.landCommit("passed over", files{"d/f": "5"})
	tip = s.landCommit("6", files{"d/f": "6"})
	landSame(t, "releasing the gate", os.Remove(hold), nil)
	a.swept(tip, jobs.Swept)
	landSame(t, "sweeps", len(apiCall[map[string][]jobs.Sweep](a, http.StatusOK, "GET /v1/sweeps", "")["sweeps"]), 6)
	landSame(t, "executions", len(s.lines("swept")), 6)

	findings := apiCall[map[string][]jobs.Finding](a, http.StatusOK, "GET /v1/findings", "")["findings"]
	if len(findings) != 1 || findings[0].Unit != "slow:." || findings[0].Output != "rotten\n" {
		t.Errorf("got %+v", findings)
	}
	events := a.until(a.send("GET /v1/events?after=0", ""), tip, `"state":"done"`)
	landSame(t, "events", strings.Count(fmt.Sprint(events), "event: finding"), 1)
	landSame(t, "log lines", strings.Count(log+a.end(syscall.SIGTERM).stderr, "sweep finding"), 1)
	landSame(t, "rows", len(s.rows(land.KindFinding)), 1)
}

func TestAPISweepEndsWithItsBudget(t *testing.T) {
	t.Parallel()
	s := apiSite(t, landConfig)
	s.put("hold", "")
	tip := s.landCommit("configure", files{"tollgate.yaml": apiSweepConfig(s.lane)})
	a := apiClient{s.serve("--sweep", "1s")}
	a.swept(tip, jobs.OverBudget)
	landSame(t, "findings", len(apiCall[map[string][]jobs.Finding](a, http.StatusOK, "GET /v1/findings", "")["findings"]), 0)
}
