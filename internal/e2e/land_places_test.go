//go:build linux

package e2e

import (
	"testing"

	"github.com/tollgate-ci/tollgate/internal/gittest"
	"github.com/tollgate-ci/tollgate/internal/redistest"
)

func TestLandWithNoRemote(t *testing.T) {
	t.Parallel()
	landStores(t, files{"d/a": "0\n", "d/mine": "0\n"}, func(t *testing.T, s landSite) {
		clean := s.branch("clean", files{"d/clean": "1\n"})
		clean.Write("d/new file", "1\n")
		clean.Write("d/a", "1\n")
		clean.tollgate("land").exits(3, "d/new file", "d/a")
		clean.Commit("rest")
		clean.landExits(0)
		landSame(t, "status", s.Git("status", "--porcelain"), "")

		s.Write("d/mine", "dirty\n")
		s.branch("elsewhere", files{"d/a": "2\n"}).landExits(0)
		inTheWay := s.branch("in-the-way", files{"d/mine": "1\n"})
		inTheWay.tollgate("land").exits(3, "d/mine")
		landSame(t, "status", s.Git("status", "--porcelain"), " M d/mine")
		landSame(t, "the dirty file", s.Git("grep", "-h", "", "d/mine"), "dirty")

		s.Git("checkout", "-q", "d/mine")
		s.Git("-c", "sequence.editor=echo break >", "rebase", "-q", "-i", "HEAD")
		inTheWay.tollgate("land").exits(3, "rebasing")
		s.Git("rebase", "--abort")

		s.Git("checkout", "-q", "-b", "aside")
		inTheWay.landExits(0)
		landSame(t, "status", s.Git("status", "--porcelain"), "")
		s.history("clean", "rest", "elsewhere", "in-the-way")
	})
}

func TestLandRemoteRefusesOneOfABatch(t *testing.T) {
	t.Parallel()
	landRemote(t, nil, func(t *testing.T, s landSite) {
		s.hook("update", `test "$1" != refs/heads/main || ! git cat-file -e "$3:d/secret" || { echo no secrets; exit 1; }`)
		s.branch("a", files{"d/a": "1\n"}).landExits(0, "--detach")
		bad := s.branch("bad", files{"d/secret": "1\n"})
		bad.landExits(0, "--detach")
		s.branch("b", files{"d/b": "1\n"}).landExits(0)
		bad.tollgate("land").exits(3, "no secrets")
		s.history("a", "b")
		landSame(t, "the refused work", bad.Git("show", "bad:d/secret"), "1")
	})
}

func TestLandWaitsForGitsLocks(t *testing.T) {
	t.Parallel()
	landStores(t, nil, func(t *testing.T, s landSite) {
		l := s.branch("a", files{"d/a": "1\n"})
		s.Write(".git/index.lock", "another's")
		// Each try at the fast-forward writes ORIG_HEAD first.
		s.Git("config", "core.hooksPath", s.outside+"/hooks")
		s.put("hooks/reference-transaction", "#!/bin/sh\ntest $1 = committed && grep ORIG_HEAD >> "+s.outside+"/tries; true\n")
		p := l.start("land")
		eventually(t, "it has tried again", func() bool { return len(s.lines("tries")) > 1 })
		s.Remove(".git/index.lock")
		p.wait().exits(0)
		s.history("a")
	})
}

func TestLandFromTwoClones(t *testing.T) {
	t.Parallel()
	l := newLane(t, files{"tollgate.yaml": landConfig, "p/base": "true\n"}).with("TOLLGATE_QUEUE=" + redistest.Start(t).URL)
	s := landSite{lane: l}.published()
	far := s.at(s.origin.Clone()).with("TOLLGATE_HOME=" + t.TempDir())
	far.landCommit("far", files{"p/far": "true\n"})
	far.landExits(0, "--detach")
	landSame(t, "published head", s.origin.Git("for-each-ref", "--format=%(subject)", "refs/tollgate"), "far")
	s.landCommit("near", files{"p/near": "true\n"})
	s.landExits(0)
	s.history("far", "near")
	landSame(t, "pushes", len(s.lines("pushes")), 1)
	landSame(t, "refs left behind", s.origin.Git("for-each-ref", "refs/tollgate"), "")
}

func TestLandFromOddClones(t *testing.T) {
	t.Parallel()
	content := files{"tollgate.yaml": landConfig, "p/base": "grep 1 d/data\n", "d/data": "1\n"}
	landStores(t, content, func(t *testing.T, s landSite) {
		s.lane = s.at(gittest.Init(t, "--object-format=sha256"))
		s.landCommit("Start", content)
		s = s.published()
		s.direct("deeper", files{"d/deeper": "1\n"})
		shallow, sparse := s.at(s.origin.Clone("--depth=1")), s.at(s.origin.Clone("--sparse", "--filter=blob:none"))
		sparse.Git("sparse-checkout", "set", "p")
		s.direct("other", files{"d/other": "1\n"})
		shallow.landCommit("shallow", files{"p/shallow": "true\n"})
		shallow.landExits(0)
		sparse.landCommit("sparse", files{"p/sparse": "true\n"})
		sparse.landExits(0, "--method=squash")
		sparse.landCommit("bad", files{"p/sparse": "test ! -e d/data\n", "p/base": "true\n"})
		landNames(t, sparse.landExits(1).Units, "check:p/sparse")
		s.history("deeper", "other", "shallow", "sparse")
		s.holds(files{"d/data": "1\n"})
	})
}
