package list

import (
	"strings"
	"testing"
)

func TestProtocolIsReadUnderAnyColumnName(t *testing.T) {
	for text, expected := range map[string]string{
		"ip,port,category\n203.0.113.1,1080,socks5":                  "socks5",
		"IP;Port;Categories\n203.0.113.1;1080;SOCKS4, SOCKS5":        "socks4",
		"ip,port,type,category\n203.0.113.1,1080,residential,socks5": "socks5",
		"ip,port,version\n203.0.113.1,1080,Socks4":                   "socks4",
		"ip,port,type,also\n203.0.113.1,1080,http,socks5":            "http",
		"ip,port,category\n203.0.113.1,1080,elite":                   "http",
		`[{"ip":"203.0.113.1","port":1080,"Categories":["socks5"]}]`: "socks5",
		`[{"ip":"203.0.113.1","port":1080,"speaks":["socks5"]}]`:     "socks5",
	} {
		if actual := mustParse(t, text).Exits(Defaults{})[0].Scheme; string(actual) != expected {
			t.Errorf("%q: scheme is %s, expected %s", text, actual, expected)
		}
	}
}

func TestResidentialListWithoutAddressesNamesTheGatewayLine(t *testing.T) {
	_, err := Parse([]byte(`{"count":1,"next":null,"results":[{"id":"b-US-1","username":"ann-1","password":"s3cret","proxy_address":null,"port":80,"valid":true}]}`))
	if err == nil || !strings.Contains(err.Error(), "gateway http://USER-{id}:PASSWORD@p.webshare.io:80") || strings.Contains(err.Error(), "s3cret") {
		t.Fatalf("error is %v, expected the gateway line and no password", err)
	}
}

func TestColumnsBesideTheHostChooseThePortAndTheEgressAddress(t *testing.T) {
	assertParsesAs(t, [][2]string{
		{"ip,http port,socks5 port,type\nH1,8080,1080,socks5\nH2,8080,1080,http", "socks5 H1:1080\nhttp H2:8080"},
		{"host,ip,port\ngate.example,H1,1\nH2,H2,1", "http gate.example:1 egress=H1\nhttp H2:1"},
		{"proxy,country\na.example:1:b.example:2,DE\nu:p:H1:80,", "http b.example:2 <a.example> <1> country=de\nhttp H1:80 <u> <p>"},
	})
}

func TestLegendResolvesTheOrderOfAnAmbiguousLine(t *testing.T) {
	assertParsesAs(t, [][2]string{
		{"ip:port:user:pass\na.example:1:b.example:2", "http a.example:1 <b.example> <2>"},
		{"ip:port@user:pass\na.example:1@b.example:2", "http a.example:1 <b.example> <2>"},
		{"user:pass@ip:port\na.example:1@b.example:2", "http b.example:2 <a.example> <1>"},
	})
}
