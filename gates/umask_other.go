//go:build !unix

package gates

func setUmask(int) {}
