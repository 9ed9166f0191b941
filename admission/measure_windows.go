package admission

import "golang.org/x/sys/windows"

// freeSpace does without gopsutil's disk package, which writes to the registry when it is imported.
func freeSpace(dir string) (free uint64, err error) {
	name, err := windows.UTF16PtrFromString(dir)
	if err == nil {
		err = windows.GetDiskFreeSpaceEx(name, &free, nil, nil)
	}
	return free, err
}

func mountPoint(dir string) string {
	volume := make([]uint16, windows.MAX_LONG_PATH)
	name, err := windows.UTF16PtrFromString(dir)
	if err != nil || windows.GetVolumePathName(name, &volume[0], uint32(len(volume))) != nil {
		return dir
	}
	return windows.UTF16ToString(volume)
}
