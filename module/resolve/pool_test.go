package resolve

import (
	"fmt"
	"testing"

	"github.com/exitvane/exitvane/internal/config"
	"github.com/exitvane/exitvane/internal/engine/usage"
)

func resolveTestPool(t *testing.T, poolJSON string) *Pool {
	t.Helper()
	var c config.App
	if err := config.Decode([]byte(`{"pools": {"main": `+poolJSON+`}}`), &c); err != nil {
		t.Fatal(err)
	}
	app, err := NewApp(&c)
	if err != nil {
		t.Fatal(err)
	}
	return app.Pools["main"]
}

func TestBudgetIsAStringOrAnArrayOfWhichAllApply(t *testing.T) {
	for budget, expected := range map[string]usage.Budgets{
		`"1GB/week"`:                          {Week: 1e9},
		`["100KB/day", "10GB/month"]`:         {Day: 100e3, Month: 10e9},
		`["1GB/day", "2GB/day", "unlimited"]`: {Day: 1e9},
	} {
		pool := resolveTestPool(t, `{"exit": "http://192.0.2.1:80", "price": "€4/GB", "budget": `+budget+`}`).Engine
		if pool.Budgets != expected || pool.Currency != "€" {
			t.Errorf("budget %s gives %+v; expected %+v in €", budget, pool, expected)
		}
	}
}

func TestSourcePriceOverridesPoolPrice(t *testing.T) {
	pool := resolveTestPool(t, `{"price": "9/GB", "gateway": {"url": "http://ann-{id}:secret@192.0.2.3:80", "price": 4, "lifetime": "1d"},
		"exit": [{"url": "http://192.0.2.1:80", "price": "0.5/500MB"}, "http://192.0.2.2:80", {"url": "local://", "price": "0"}]}`)
	exits := append(pool.Lists.Inline, pool.Engine.Gateways[0].GenerateExit(1, ""))
	for i, expected := range []float64{1, 9, 0, 4} {
		if actual := exits[i].Price.PerGBOr(pool.Engine.PricePerGB); actual != expected {
			t.Errorf("%s costs %v a GB, expected %v", exits[i], actual, expected)
		}
	}
}

func TestPricesAreConvertedToOneGigabyte(t *testing.T) {
	for text, expected := range map[string]float64{"4.50/GB": 4.5, "$2/GB": 2, "3": 3, "500/TB": 0.5, "1/500MB": 2} {
		if actual, err := new(resolver).parsePrice(text); err != nil || actual != expected {
			t.Errorf("%s gives %v, %v; expected %v", text, actual, err, expected)
		}
	}
}

func TestAllOptionsOfASourceApplyTogether(t *testing.T) {
	const options = `"scheme": "https", "country": "de", "asn": "64500", "cohort": "may", "price": "2/GB", "via": "http://192.0.2.9:3128"`
	var c config.App
	err := config.Decode([]byte(`{"pools": {"main": {"exits": {"source": "list.txt", `+options+`}, "exit": {"url": "192.0.2.1:80", `+options+`}}}}`), &c)
	if err != nil {
		t.Fatal(err)
	}
	app, err := NewApp(&c)
	if err != nil {
		t.Fatal(err)
	}
	lists := app.Pools["main"].Lists
	if d := lists.Sources[0].Defaults; fmt.Sprint(d.Scheme, " ", d.Country, " ", d.ASN, " ", d.Cohort, " ", d.Price.PerGB, " ", d.Via.Value().Port) != "https de 64500 may 2 3128" {
		t.Errorf("the list's defaults are %+v", d)
	}
	if x := lists.Inline[0]; fmt.Sprint(x.Scheme, " ", x.Country, " ", x.ASN, " ", x.Cohort, " ", x.Price.PerGB, " ", x.Via.Value().Port) != "https de 64500 may 2 3128" {
		t.Errorf("the exit is %#v", x)
	}
}
