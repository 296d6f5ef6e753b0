//go:build linux

package main

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/exitvane/exitvane/internal/sim"
)

// runRouteCommand runs the scenarios, so many at a time, and checks the first launcher's bounds.
func runRouteCommand(launchers, paths []string, seed uint64, jobs int) error {
	scenarios := make([]*sim.Scenario, len(paths))
	for i, path := range paths {
		var err error
		if scenarios[i], err = loadScenario(path); err != nil {
			return err
		}
	}
	violations := make([][]string, len(scenarios))
	var runs errgroup.Group
	runs.SetLimit(max(jobs, 1))
	for i, s := range scenarios {
		runs.Go(func() (err error) {
			violations[i], err = compareLaunchers(s, launchers, seed)
			return err
		})
	}
	if err := runs.Wait(); err != nil {
		return err
	}
	if all := slices.Concat(violations...); len(all) > 0 {
		return errors.New("short: " + strings.Join(all, "; "))
	}
	fmt.Printf("all bounds of %d scenario(s) hold\n", len(paths))
	return nil
}

// loadScenario reads a scenario, without the bounds that cannot be seen from outside.
func loadScenario(path string) (*sim.Scenario, error) {
	s, err := sim.Load(path)
	if err != nil {
		return nil, err
	}
	forgets := slices.ContainsFunc(s.Origins, func(o sim.OriginConfig) bool { return o.ForgetAt > 0 })
	if forgets || s.Exits.Unreachable != (sim.Interval{}) {
		return nil, fmt.Errorf("%s: ForgetAt and Unreachable can be played only in fake time", path)
	}
	for _, bounds := range []sim.Metrics{s.AtLeast, s.AtMost} {
		maps.DeleteFunc(bounds, func(name sim.Metric, _ float64) bool { return name.IsEventCount() })
	}
	return s, nil
}

// compareLaunchers runs a scenario against all launchers at once, each in its own copy
// of the world. It prints their metrics, and returns the first one's violations.
func compareLaunchers(s *sim.Scenario, launchers []string, seed uint64) (violations []string, err error) {
	all, errs := make([]sim.Metrics, len(launchers)), make([]error, len(launchers))
	var runs sync.WaitGroup
	for i, launcher := range launchers {
		runs.Go(func() { all[i], errs[i] = runScenario(s, launcher, seed) })
	}
	runs.Wait()
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("%s: %w", s.Name, err)
	}
	text := fmt.Sprintf("%s: %s\n", s.Name, s.About)
	for i, launcher := range launchers {
		text += fmt.Sprintf("  %-12s %s\n", filepath.Base(launcher), all[i])
	}
	fmt.Print(text)
	return s.FindViolations(all[0]), nil
}

func runScenario(s *sim.Scenario, launcher string, seed uint64) (sim.Metrics, error) {
	var hosts []string
	for _, o := range s.Origins {
		hosts = append(hosts, o.Host)
	}
	world, clock := sim.New(s, seed), new(clock)
	f, err := startExitServers(world, sites{world, clock}, clock, hosts)
	if err != nil {
		return nil, err
	}
	defer f.close()
	p, err := launchProxy(launcher, f, s.Policy, s.Handler)
	if err != nil {
		return nil, err
	}
	defer p.stop()
	sendTraffic(world, clock, p.addr)
	return world.ComputeMetrics(), nil
}
