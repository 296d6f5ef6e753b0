package mocknet

import (
	"net/http"
	"time"

	"github.com/exitvane/exitvane/internal/sim"
)

// AddSimulatedSites serves the sites of a model in real time, from now on, and returns them by host.
// getExitID returns the model's exit for a visit. The path "/" is Page for an exit that is not blocked.
func (w *World) AddSimulatedSites(model *sim.World, getExitID func(Visit) int) map[string]*Site {
	start, sites := time.Now(), map[string]*Site{}
	model.SetStartTime(start)
	for _, config := range model.Origins {
		for _, host := range config.Hosts() {
			sites[host] = w.AddSite(host, http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
				hit, via := sim.Hit{Host: host, Path: r.URL.Path}, model.Cheap.Exits[getExitID(GetVisit(r))]
				response := model.ServeHit(hit, via, time.Since(start).Seconds())
				defer model.EndHit(hit, via)
				if hit.Path == "/" && response.Status == http.StatusOK && !response.IsChallenge() {
					Page.ServeHTTP(rw, r)
				} else {
					response.ServeHTTP(rw, r)
				}
			}))
			sites[host].BanIf(Reset, func(v Visit) bool {
				return model.ResetsConnection(host, model.Cheap.Exits[getExitID(v)], time.Since(start).Seconds())
			})
		}
	}
	return sites
}
