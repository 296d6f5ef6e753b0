package sim

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// maxExits is as many as the synthetic addresses, and the ports of one host, have room for.
const maxExits = 50_000

// Load reads a scenario from a JSON file, and names it after the file.
func Load(path string) (*Scenario, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	s := &Scenario{Name: strings.TrimSuffix(filepath.Base(path), ".json")}
	decoder := json.NewDecoder(file)
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(s); err == nil {
		err = s.validate()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

func (s *Scenario) validate() error {
	switch {
	case s.Seconds <= 0 || s.Warmup >= s.Seconds:
		return errors.New("field Seconds must be above 0, and above Warmup")
	case s.Rate < 0 || s.Workers < 0 || s.Accounts < 0:
		return errors.New("fields Rate, Workers and Accounts cannot be negative")
	case s.Rate == 0 && (s.Workers == 0 || s.Accounts > 0):
		return errors.New("the traffic needs a Rate, or Workers")
	case s.Slots && s.Workers == 0:
		return errors.New("field Slots needs Workers")
	case s.Feedback != "" && s.WorkerCount() == 0:
		return errors.New("field Feedback needs Workers or Accounts")
	case len(s.Origins) == 0:
		return errors.New("there are no Origins")
	case len(s.AtLeast)+len(s.AtMost) == 0:
		return errors.New("there is no bound in AtLeast or AtMost")
	}
	if err := s.Exits.validate(); err != nil {
		return fmt.Errorf("in Exits: %w", err)
	}
	for _, config := range s.Origins {
		if err := config.validate(); err != nil {
			return fmt.Errorf("origin %q: %w", config.Host, err)
		}
	}
	return validateEnum("Feedback", s.Feedback, ReportAll, ReportRefusals)
}

func (p ExitConfig) validate() error {
	if p.Count < 1 || p.Paid < 0 || p.Count+p.Paid > maxExits {
		return fmt.Errorf("fields Count and Paid must make 1 to %d exits", maxExits)
	}
	if !areShares(p.Dead, p.Stalled, p.BadAuth, p.Slow, p.Flaky) {
		return errors.New("the shares of the faults must be from 0 to 1, also together")
	}
	gateways := []Gateway{Sticky, Ports, Rotating}
	return errors.Join(validateEnum("Gateway", p.Gateway, gateways...), validateEnum("PaidGateway", p.PaidGateway, gateways...))
}

func (p OriginConfig) validate() error {
	switch {
	case p.Host == "" || p.Share <= 0:
		return errors.New("it needs a Host and a Share")
	case !areShares(p.Banned) || !areShares(p.BannedSubnets) || !areShares(p.Forbidden, p.SearchShare, p.Missing, p.Moved):
		return errors.New("its shares must be from 0 to 1")
	case p.PageBytes[0] > p.PageBytes[1]:
		return errors.New("field PageBytes must give the least size first")
	}
	if _, err := strconv.Atoi(string(p.BanAs)); err != nil {
		if err := validateEnum("BanAs", p.BanAs, Challenge, Reset, Decoy, Redirect); err != nil {
			return fmt.Errorf("%w, or a status", err)
		}
	}
	q := p.Quota
	if q == nil {
		return nil
	}
	if slices.ContainsFunc(q.getLimits(q.ChangeAt), func(l Limit) bool { return l.Hits < 1 || l.Window <= 0 }) || q.Hits < 1 {
		return errors.New("each limit of its Quota needs Hits and a Window, and ChangeAt needs ChangeTo")
	}
	return errors.Join(validateEnum("Kind", q.Kind, Sliding, Fixed, FromFirst, Leaky, Weighted),
		validateEnum("Announce", q.Announce, XRateLimit, XRateLimitMS, Remaining, RateLimit))
}

// areShares reports whether these can be shares of one whole.
func areShares(shares ...float64) bool {
	const rounding = 1e-9
	total := 0.0
	for _, share := range shares {
		total += share
	}
	return slices.Min(shares) >= 0 && total <= 1+rounding
}

func validateEnum[T ~string](field string, value T, known ...T) error {
	if value == "" || slices.Contains(known, value) {
		return nil
	}
	return fmt.Errorf("field %s is %q; expected one of %q", field, value, known)
}
