package sqlitedb

import (
	"context"
	"database/sql/driver"
	"fmt"
	"os"
	"reflect"

	"modernc.org/libc"
	sqlite3 "modernc.org/sqlite/lib"
)

// walLimit is the size past which Close folds the write-ahead log into the
// database. Lower, and more closes pay for the extra syncs; higher, and every
// first opener, which reads the whole log, pays instead.
const walLimit = 512 << 10

// keepWAL makes connections that leave the write-ahead log in place when they
// close. By default the last one folds and deletes it, and a process that
// lives for one commit syncs five times.
type keepWAL struct{ driver.Connector }

func (k keepWAL) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := k.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	// The driver has no call for this option, so it is set on the driver's handle.
	handle := uintptr(reflect.ValueOf(conn).Elem().FieldByName("db").Uint())
	tls := libc.NewTLS()
	defer tls.Close()
	args := libc.NewVaList(int32(1), uintptr(0))
	defer libc.Xfree(tls, args)
	if rc := sqlite3.Xsqlite3_db_config(tls, handle, sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, args); rc != sqlite3.SQLITE_OK {
		conn.Close()
		return nil, fmt.Errorf("configuring SQLite: result code %d", rc)
	}
	return conn, nil
}

// trimWAL folds a long log. If that fails nothing is lost, and the next Close tries again.
func (db *DB) trimWAL() {
	if info, err := os.Stat(db.path + "-wal"); err == nil && info.Size() > walLimit {
		_, _ = db.pool.Exec("PRAGMA wal_checkpoint(TRUNCATE)")
	}
}
