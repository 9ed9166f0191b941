//go:build linux

package e2e

import (
	"os/exec"
	"strings"
	"testing"
)

func landMethods(t *testing.T, content files, test func(t *testing.T, s landSite, method string)) {
	t.Helper()
	for _, method := range []string{"rebase", "squash", "merge"} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			landRemote(t, content, func(t *testing.T, s landSite) { test(t, s, method) })
		})
	}
}

func TestLandKeepsAuthorsAndSigns(t *testing.T) {
	t.Parallel()
	landMethods(t, files{"tollgate.yaml": landHold}, func(t *testing.T, s landSite, method string) {
		const message = "Subject\n\n# not a comment\n\n\ntrailing  \n#12 é"
		l := s.at(s.Worktree("work"))
		for _, name := range []string{"one", "two"} {
			l.Write("d/"+name, "1\n")
			l.Git("add", "-A")
			l.Git("commit", "-q", "--cleanup=verbatim", "-m", message, "--author", name+" <"+name+"@example.invalid>", "--date=1000000000 +0530")
		}
		s.direct("other", files{"d/other": "1\n"})
		before, key := s.tip(), s.outside+"/key"
		landSame(t, "ssh-keygen", exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).Run(), nil)
		signers := s.put("signers", "test@example.invalid "+s.lines("key.pub")[0]+"\n")
		for name, value := range (files{"gpg.format": "ssh", "user.signingKey": key, "commit.gpgSign": "true", "gpg.ssh.allowedSignersFile": signers}) {
			s.Git("config", name, value)
		}
		landSame(t, "the commit reported", l.landExits(0, "--method", method).Commit, s.tip())
		s.tipWasGated()

		log := func(commits string) string {
			return s.Git("log", "--no-merges", "--date=raw", "--format=%an %ae %ad%n%B", "--name-status", commits)
		}
		want := log("main~1..work")
		if method == "squash" {
			want = "one one@example.invalid 1000000000 +0530\n" + message + "\n\n" + message + "\n\nCo-authored-by: two <two@example.invalid>\n\n\nA\td/one\nA\td/two"
		}
		landSame(t, "the commits", log(before+".."+s.tip()), want)
		landSame(t, "signatures other than good", strings.Trim(s.Git("log", "--first-parent", "--format=%G?", before+".."+s.tip()), "G\n"), "")
		landSame(t, "already", l.landExits(0, "--method", method).Already, true)
	})
}

func TestLandGoesOnFromLandedCommits(t *testing.T) {
	t.Parallel()
	landMethods(t, nil, func(_ *testing.T, s landSite, method string) {
		l := s.branch("one", files{"d/a": "1\n", "d/gone": "gone\n"})
		l.landCommit("two", files{"d/a": "2\n"})
		s.direct("other", files{"d/other": "1\n"})
		l.landExits(0, "--method=squash")
		s.direct("delete", files{"d/gone": ""})
		l.landCommit("three", files{"d/a": "3\n"})
		l.landExits(0, "--method", method)
		s.holds(files{"d/a": "3\n", "d/gone": "", "d/other": "1\n"})

		l.Git("merge", "-q", "-X", "ours", "-m", "catch up", "origin/main")
		l.landCommit("four", files{"d/b": "1\n", "d/a": "3\n"})
		l.Git("rm", "-q", "--ignore-unmatch", "d/gone")
		l.Git("commit", "-q", "--amend", "--no-edit")
		s.direct("more", files{"d/more": "1\n"})
		l.landExits(0, "--method", method)
		s.holds(files{"d/a": "3\n", "d/b": "1\n", "d/gone": "", "d/more": "1\n"})
		if method != "merge" {
			s.history("other", "one", "delete", "three", "more", "four")
		}
	})
}

func TestLandStackedBranches(t *testing.T) {
	t.Parallel()
	landMethods(t, nil, func(t *testing.T, s landSite, method string) {
		stack := func(name string) (lower, upper *lane) {
			lower = s.branch(name, files{"d/" + name: "1\n", "d/scaffold": "1\n"})
			return lower, landSite{lane: lower}.branch(name+"-upper", files{"d/" + name: "2\n", "d/scaffold": ""})
		}
		a, aUpper := stack("a")
		b, bUpper := stack("b")
		s.direct("other", files{"d/other": "1\n"})
		for _, l := range []*lane{a, aUpper, bUpper} {
			l.landExits(0, "--detach", "--method", method)
		}
		b.landExits(0, "--method", method)
		s.holds(files{"d/a": "2\n", "d/b": "2\n", "d/scaffold": "", "d/other": "1\n"})
		landSame(t, "pushes, with the direct one", len(s.lines("pushes")), 2)
	})
}

func TestLandOddHistories(t *testing.T) {
	t.Parallel()
	landRemote(t, nil, func(t *testing.T, s landSite) {
		again, evil, empty := s.branch("again", files{"d/a": "1\n"}), s.branch("evil", files{"d/b": "1\n"}), s.branch("empty", nil)
		s.direct("same patch", files{"d/a": "1\n"})
		s.direct("revert", files{"d/a": ""})
		evil.Git("merge", "-q", "--no-commit", "origin/main")
		evil.landCommit("merge", files{"d/in-merge": "1\n"})
		again.landExits(0)
		s.holds(files{"d/a": "1\n"})

		evil.tollgate("land").exits(1, "merge commits")
		evil.landExits(0, "--method=squash")
		s.holds(files{"d/a": "1\n", "d/b": "1\n", "d/in-merge": "1\n"})

		landSame(t, "an empty squash adds nothing", empty.landExits(0, "--method=squash").Already, true)
		empty.Git("checkout", "-q", "--detach")
		empty.landCommit("detached", files{"d/detached": "1\n"})
		empty.landExits(0)
		s.history("same patch", "revert", "again", "evil", "empty", "detached")
	})
}
