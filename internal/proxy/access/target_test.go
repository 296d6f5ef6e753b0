package access

import (
	"strings"
	"testing"

	"github.com/exitvane/exitvane/internal/config"
)

// These tests only call the Authorizer. Nothing is dialled.

var nonPublicHosts = strings.Fields(`127.0.0.1 127.8.8.8 10.1.2.3 172.16.0.1 192.168.0.1 169.254.1.1 100.64.0.1 0.0.0.0 0
	224.0.0.1 255.255.255.255 localhost LOCALHOST. app.localhost ::1 [::1] :: fc00::1 fe80::1%eth0 fec0::1
	::ffff:10.0.0.1 [::ffff:7f00:1] ::127.0.0.1 64:ff9b::10.0.0.1
	2130706433 0x7f000001 0X7F.1 017700000001 0177.0.0.01 127.1 10.0.258 127.0.0.1. １２７。0.0.1`)

func TestPrivateTargetsAreDeniedHoweverTheyAreSpelt(t *testing.T) {
	closed, open := newAuthorizer(t, Config{}), newAuthorizer(t, Config{ACL: []config.ACLRule{{Allow: []string{"all"}}}})
	for _, host := range nonPublicHosts {
		if denial := closed.CheckTarget(Client{}, host, 80); getStatus(t, denial) != 403 || denial.Type != "destination_ip_prohibited" {
			t.Errorf("%s: got %v", host, denial)
		}
		if denial := open.CheckTarget(Client{}, host, 80); denial != nil {
			t.Errorf("%s, though allowed: %v", host, denial)
		}
	}
}

func TestEveryHostHasOneSpelling(t *testing.T) {
	auth := newAuthorizer(t, Config{})
	for host, expected := range map[string]string{
		"Shop.Example.": "shop.example", "a_b.example": "a_b.example", "bücher.example": "xn--bcher-kva.example",
		"[2001:DB8:0::1]": "2001:db8::1", "::ffff:203.0.113.7": "203.0.113.7", "0xcb.0.113.7": "203.0.113.7",
		"10.example": "10.example", "127.0.0.1.example": "127.0.0.1.example", "notlocalhost": "notlocalhost",
		"": "", ".": "", "a..b": "", "a.b..": "", "a b": "", "a\r\nb": "", "a/b": "", "u@a": "", "a:80": "", "[a]": "", "%31.1": "",
		strings.Repeat("a.", 127) + "a": "",
	} {
		got, _ := NormalizeHost(host)
		if denial := auth.CheckTarget(Client{}, host, 1); got != expected || (getStatus(t, denial) == 400) != (expected == "") {
			t.Errorf("%q: got %q, %v", host, got, denial)
		}
	}
}

func TestTheFirstMatchingRuleWins(t *testing.T) {
	auth := newAuthorizer(t, Config{Ports: []int{80, 443}, ACL: []config.ACLRule{
		{Deny: []string{"Admin.Shop.Example", "10.0.0.1", "::ffff:203.0.113.0/120"}},
		{Allow: []string{"*.shop.example", "10.0.0.0/8", "127.0.0.0/8", "203.0.0.0/8"}},
		{Deny: []string{"all"}},
	}})
	for host, expected := range map[string]string{
		"www.shop.example": "", "a.b.shop.example": "", "10.0.0.2": "", "localhost": "", "203.0.1.1": "",
		"admin.shop.example.": "deny Admin.Shop.Example", "0xa000001": "deny 10.0.0.1", "64:ff9b::a00:1": "deny 10.0.0.1",
		"203.0.113.9": "deny ::ffff:", "shop.example": "deny all", "myshop.example": "deny all",
	} {
		if denial := auth.CheckTarget(Client{}, host, 443); (denial == nil) != (expected == "") || denial != nil && !strings.Contains(denial.Detail, expected) {
			t.Errorf("%s: got %v, expected %q", host, denial, expected)
		}
	}
	if denial := auth.CheckTarget(Client{}, "www.shop.example", 25); getStatus(t, denial) != 403 || !strings.Contains(denial.Detail, "25") {
		t.Errorf("port 25: got %v", denial)
	}
}

func TestRequireSessionAsksUntilOneIsNamed(t *testing.T) {
	auth := newAuthorizer(t, Config{RequireSession: true})
	for client, expected := range map[Client]int{{}: 407, {User: "ann", Country: "de"}: 407, {Session: "a"}: 0, {Slot: "a"}: 0} {
		if denial := auth.CheckTarget(client, "shop.example", 443); getStatus(t, denial) != expected {
			t.Errorf("%+v: got %v", client, denial)
		}
	}
}

func FuzzNormalHostsAreStableAndSafeInARequestLine(f *testing.F) {
	for _, host := range nonPublicHosts {
		f.Add(host)
	}
	f.Fuzz(func(t *testing.T, host string) {
		normal, ok := NormalizeHost(host)
		if again, _ := NormalizeHost(normal); ok && (again != normal || strings.Trim(normal, "abcdefghijklmnopqrstuvwxyz0123456789.-_:") != "") {
			t.Errorf("%q gives %q, and then %q", host, normal, again)
		}
	})
}
