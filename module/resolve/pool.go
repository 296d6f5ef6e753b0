package resolve

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/exitvane/exitvane/internal/config"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/source"
	"github.com/exitvane/exitvane/internal/source/rotation"
	"github.com/exitvane/exitvane/internal/suggest"
)

// Pool is a config.Pool resolved for the engine and the source manager.
type Pool struct {
	Engine        engine.Pool
	Lists         source.Spec
	RotationLinks []rotation.Link
	// firstHandler names the first handler to use the pool, whose policy supplies the settings of exits.
	firstHandler string
}

func (r *resolver) addPool(app *App, name string, c config.Pool) {
	p := &Pool{Engine: engine.Pool{Name: name, Fallback: c.Fallback}, Lists: source.Spec{Name: name}}
	app.Pools[name], r.currency = p, ""
	r.rejectIf(!c.HasSources(), "has no exits; give it `exits FILE`, `exit URL` or `gateway URL`")
	if c.Fallback != "" {
		r.recordError(suggest.CheckName("pool", c.Fallback, app.sharedPoolNames), Step{Directive: "fallback"})
	}
	p.Engine.Policy, _ = app.Policies.Get(policy.Balanced)
	p.Engine.PricePerGB, p.Engine.Budgets = resolveText(r, "price", c.Price, r.parsePrice), r.resolveBudgets(c.Budget)
	forEach(r, "exits", c.Lists, func(l config.List) { p.Lists.Sources = append(p.Lists.Sources, r.resolveList(l)) })
	forEach(r, "gateway", c.Gateways, func(g config.Gateway) { p.Engine.Gateways = append(p.Engine.Gateways, r.resolveGateway(g)) })
	forEach(r, "exit", c.Exits, func(x config.Exit) { r.addExit(p, x) })
	p.Engine.Currency, p.Engine.Listed = r.currency, len(p.Lists.Sources)+len(p.Lists.Inline) > 0
}

// hasNoLocation reports whether the pool has only local exits, none with a country.
func (p *Pool) hasNoLocation() bool {
	hasLocation := func(x exit.Exit) bool { return x.Scheme != exit.Local || x.Country != "" }
	return len(p.Lists.Sources) == 0 && !slices.ContainsFunc(p.Lists.Inline, hasLocation) &&
		!slices.ContainsFunc(p.Engine.Gateways, func(g exit.Gateway) bool { return hasLocation(g.Template) })
}

func (r *resolver) parsePrice(text string) (perGB float64, err error) {
	withoutSymbol := strings.TrimLeft(text, "$€£")
	r.currency = cmp.Or(r.currency, strings.TrimSuffix(text, withoutSymbol))
	amount, unit, hasUnit := strings.Cut(withoutSymbol, "/")
	if !hasUnit {
		unit = "GB"
	}
	if unit = strings.TrimSpace(unit); !strings.ContainsAny(unit, "0123456789") {
		unit = "1" + unit
	}
	price, amountErr := strconv.ParseFloat(strings.TrimSpace(amount), 64)
	size, sizeErr := policy.ParseSize(unit)
	if amountErr != nil || sizeErr != nil || size < 1000 || price < 0 || math.IsNaN(price) || math.IsInf(price, 0) {
		return 0, policy.NewValueError(text, "an amount for a size, such as 4.50/GB")
	}
	return price * (1e9 / float64(size)), nil
}

// resolveBudgets keeps the smallest size for each period, which satisfies all of them.
func (r *resolver) resolveBudgets(templates []string) (budgets usage.Budgets) {
	limits := map[string]*uint64{"day": &budgets.Day, "week": &budgets.Week, "month": &budgets.Month}
	forEach(r, "budget", templates, func(template string) {
		text := r.expandText(template)
		amount, period, hasPeriod := strings.Cut(text, "/")
		size, err := policy.ParseSize(strings.TrimSpace(amount))
		switch limit := limits[strings.TrimSpace(period)]; {
		case text == "" || text == "unlimited":
		case err != nil || size == 0 || !hasPeriod:
			r.recordError(policy.NewValueError(text, "a size above 0 for a day, week or month, such as 40GB/month"))
		case limit == nil:
			r.recordError(suggest.NewUnknownNameError("period", period, []string{"day", "week", "month"}))
		default:
			*limit = min(size, cmp.Or(*limit, size))
		}
	})
	return budgets
}
