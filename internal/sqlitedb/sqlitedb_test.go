package sqlitedb

import (
	"context"
	"database/sql"
	"errors"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
)

var schema = Options{Name: "notes", Migrations: []string{"CREATE TABLE notes (body BLOB)"}}

func TestMain(m *testing.M) {
	if path := os.Getenv("SQLITEDB_TEST_PATH"); path != "" {
		db, err := Open(context.Background(), path, schema)
		if err == nil {
			err = errors.Join(note(context.Background(), db, 1), db.Close())
		}
		if err != nil {
			log.Fatal(err)
		}
		return
	}
	m.Run()
}

func note(ctx context.Context, db *DB, size int) error {
	return db.Write(ctx, func(tx *sql.Tx) error {
		_, err := tx.Exec("INSERT INTO notes (body) VALUES (zeroblob(?))", size)
		return err
	})
}

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string, opts Options) *DB {
	t.Helper()
	db, err := Open(t.Context(), path, opts)
	check(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

func expect(t *testing.T, db *DB, query, want string) {
	t.Helper()
	var got string
	check(t, db.Read(t.Context(), func(tx *sql.Tx) error { return tx.QueryRow(query).Scan(&got) }))
	if got != want {
		t.Errorf("%s = %s, want %s", query, got, want)
	}
}

func TestProcessesCreateItAtOnce(t *testing.T) {
	name := "a b#c%41&d=é"
	if runtime.GOOS != "windows" {
		name += "?mode=memory"
	}
	path := filepath.Join(t.TempDir(), name, name)
	var wg sync.WaitGroup
	for range 16 {
		wg.Go(func() {
			cmd := exec.Command(os.Args[0])
			cmd.Env = append(os.Environ(), "SQLITEDB_TEST_PATH="+path)
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Errorf("%v: %s", err, out)
			}
		})
	}
	wg.Wait()
	_, err := os.Stat(path)
	check(t, err)
	db := open(t, path, schema)
	expect(t, db, "SELECT count(*) FROM notes", "16")
	expect(t, db, "PRAGMA journal_mode", "wal")
	expect(t, db, "PRAGMA synchronous", "2")
}

func TestMigrations(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	old := open(t, path, schema)
	check(t, note(t.Context(), old, 1))

	next := Options{Migrations: []string{schema.Migrations[0], "ALTER TABLE notes ADD tag DEFAULT 'new'", "nonsense"}}
	if _, err := Open(t.Context(), path, next); err == nil {
		t.Fatal("a bad migration succeeded")
	}
	expect(t, old, "PRAGMA user_version", "1")

	next.Migrations = next.Migrations[:2]
	expect(t, open(t, path, next), "SELECT tag FROM notes", "new")
	_, err := Open(t.Context(), path, schema)
	for _, err := range []error{err, note(t.Context(), old, 1)} {
		if !errors.Is(err, ErrNewer) || !strings.Contains(err.Error(), "upgrade") {
			t.Errorf("an older version got %v", err)
		}
	}
}

func TestWaitsAreBounded(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	holder, patient := open(t, path, schema), open(t, path, schema)
	hasty := open(t, path, Options{Migrations: schema.Migrations, Wait: 20 * time.Millisecond})
	check(t, holder.Write(t.Context(), func(*sql.Tx) error {
		if err := note(t.Context(), hasty, 1); !errors.Is(err, ErrBusy) || !strings.Contains(err.Error(), path) {
			t.Errorf("a wait that ran out: %v", err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		if err := note(ctx, patient, 1); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a cancelled wait: %v", err)
		}
		expect(t, open(t, path, schema), "SELECT count(*) FROM notes", "0")
		return nil
	}))
	check(t, note(t.Context(), hasty, 1))
}

func TestAFailedWriteLeavesNothing(t *testing.T) {
	db := open(t, filepath.Join(t.TempDir(), "db"), schema)
	if db.Write(t.Context(), func(tx *sql.Tx) error {
		_, err := tx.Exec("INSERT INTO notes VALUES (1); INSERT INTO absent VALUES (1)")
		return err
	}) == nil {
		t.Error("no error")
	}
	expect(t, db, "SELECT count(*) FROM notes", "0")
}

func TestADamagedFileIsRefusedAndKept(t *testing.T) {
	path, content := filepath.Join(t.TempDir(), "db"), strings.Repeat("not a database\n", 100)
	check(t, os.WriteFile(path, []byte(content), 0o600))
	if _, err := Open(t.Context(), path, schema); err == nil || !strings.Contains(err.Error(), "restore it") {
		t.Errorf("Open: %v", err)
	}
	if after, _ := os.ReadFile(path); string(after) != content {
		t.Error("the file was changed")
	}
}

func TestTheLogIsKeptUntilItIsLong(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	for _, c := range []struct {
		size int
		kept bool
	}{{1, true}, {walLimit, false}, {1, true}} {
		db := open(t, path, schema)
		check(t, note(t.Context(), db, c.size), db.Close())
		info, err := os.Stat(path + "-wal")
		check(t, err)
		if kept := info.Size() > 0; kept != c.kept {
			t.Errorf("after a write of %d bytes the log has %d", c.size, info.Size())
		}
	}
	expect(t, open(t, path, schema), "SELECT count(*) FROM notes", "3")
}
