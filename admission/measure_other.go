//go:build !linux

package admission

func narrowCapacity(host Resources) (Resources, error) { return host, nil }

func completeGauges(available, _ uint64) (Gauges, error) { return Gauges{Available: available}, nil }
