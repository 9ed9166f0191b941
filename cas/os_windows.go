package cas

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/registry"
)

// Windows cannot lock a directory, but neither will it delete an open lock file.
const (
	lockName = "lock"
	lockFlag = os.O_CREATE | os.O_RDONLY
)

// mapFile maps nothing, since Windows will not replace a file that is mapped.
func mapFile(*os.File, int64) ([]byte, error) { return nil, nil }

func unmap([]byte) {}

func diskFull(err error) bool { return errors.Is(err, windows.ERROR_DISK_FULL) }

// syncDir does nothing: NTFS journals names, and a directory cannot be flushed.
func syncDir(func(string) (*os.File, error), string, func(*os.File) error) error { return nil }

func bootID() (string, error) {
	key, err := registry.OpenKey(registry.LOCAL_MACHINE,
		`SYSTEM\CurrentControlSet\Control\Session Manager\Memory Management\PrefetchParameters`, registry.QUERY_VALUE)
	if err != nil {
		return "", err
	}
	defer key.Close()
	id, _, err := key.GetIntegerValue("BootId")
	return strconv.FormatUint(id, 10), err
}
