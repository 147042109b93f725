# shellcheck shell=bash
# Starts a cluster with a real kubelet. Only for use under isolate.sh, which also stops it.

node_ip=10.200.0.1
pod_range=10.200.0.0/24
service_range=10.201.0.0/24
state=/var/lib/cluster
export KUBECONFIG=$state/admin.kubeconfig KUBECACHEDIR=$state/cache

# Empty where the API server is too old for them.
mutating_policy_flags=()
if [[ $(kube-apiserver --version) > "Kubernetes v1.34" ]]; then
  mutating_policy_flags=(--feature-gates MutatingAdmissionPolicy=true --runtime-config admissionregistration.k8s.io/v1beta1=true)
fi

api_server_flags=("${mutating_policy_flags[@]}")

start() { "$@" >>"/var/log/$1.log" 2>&1 & }

make_network() {
  ip link set lo up
  ip link add cni0 address 02:00:00:00:00:01 type bridge
  ip address add "$node_ip/24" dev cni0
  ip link set cni0 up
  ip route add "$service_range" dev cni0
  mkdir -p "$state/cni"
  jq -n --arg range "$pod_range" --arg services "$service_range" '{
    cniVersion: "0.4.0", name: "node",
    plugins: [{type: "bridge", bridge: "cni0", isGateway: true,
               ipam: {type: "host-local", subnet: $range, routes: [{dst: $services}]}}]
  }' >"$state/cni/node.conflist"
}

# add_user NAME USER GROUP: a token, and NAME.kubeconfig that holds it.
add_user() {
  local token
  token=$(openssl rand -hex 16)
  echo "$token,$2,$1,$3" >>"$state/tokens.csv"
  jq -n --arg server "https://$node_ip:6443" --arg ca "$state/ca.crt" --arg token "$token" '{
    apiVersion: "v1", kind: "Config", "current-context": "node",
    clusters: [{name: "node", cluster: {server: $server, "certificate-authority": $ca}}],
    users: [{name: "node", user: {token: $token}}],
    contexts: [{name: "node", context: {cluster: "node", user: "node"}}]
  }' | install -m 600 /dev/stdin "$state/$1.kubeconfig"
}

make_credentials() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=node-ca \
    -keyout "$state/ca.key" -out "$state/ca.crt" 2>/dev/null
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=kube-apiserver \
    -CA "$state/ca.crt" -CAkey "$state/ca.key" -addext basicConstraints=CA:FALSE \
    -addext "subjectAltName=IP:$node_ip,IP:${service_range%.*}.1,DNS:kubernetes.default.svc" \
    -keyout "$state/serving.key" -out "$state/serving.crt" 2>/dev/null
  openssl ecparam -genkey -name prime256v1 -noout -out "$state/accounts.key"
  add_user admin admin system:masters
  add_user controllers system:kube-controller-manager system:authenticated
  add_user scheduler system:kube-scheduler system:authenticated
  add_user proxy system:kube-proxy system:authenticated
  add_user node system:node:node system:nodes
  add_user general system:node:general system:nodes
}

start_control_plane() {
  start etcd --data-dir "$state/etcd" --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380 --unsafe-no-fsync
  start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$node_ip" \
    --bind-address "$node_ip" --service-cluster-ip-range "$service_range" \
    --tls-cert-file "$state/serving.crt" --tls-private-key-file "$state/serving.key" \
    --token-auth-file "$state/tokens.csv" --authorization-mode Node,RBAC "${api_server_flags[@]}" \
    --allow-privileged --enable-admission-plugins NodeRestriction --kubelet-preferred-address-types InternalIP \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$state/accounts.key" --service-account-signing-key-file "$state/accounts.key"
  wait_for 120 "the API server is ready" kubectl get --raw /readyz
  start kube-controller-manager --kubeconfig "$state/controllers.kubeconfig" --leader-elect=false \
    --secure-port 0 --use-service-account-credentials --root-ca-file "$state/ca.crt" \
    --service-account-private-key-file "$state/accounts.key" --flex-volume-plugin-dir "$state/plugins" \
    --node-monitor-grace-period 1h --kube-api-qps 200 --kube-api-burst 400
  start kube-scheduler --kubeconfig "$state/scheduler.kubeconfig" --leader-elect=false --secure-port 0
}

# on_node NAME CTR_ARGUMENT...
on_node() { ctr --address "/run/$1/containerd.sock" --namespace k8s.io "${@:2}"; }

# start_runtime NODE IMAGE_DIRECTORY
start_runtime() {
  cat >"$state/$1.toml" <<TOML
version = 2
root = "/var/lib/$1/containerd"
state = "/run/$1"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[grpc]
address = "/run/$1/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:test"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$state/cni" }
TOML
  start containerd --config "$state/$1.toml"
  wait_for 60 "containerd is ready" on_node "$1" version
  local archive
  for archive in "$2"/*.tar; do on_node "$1" images import "$archive" >/dev/null; done
}

# start_kubelet NODE [LINE_OF_CONFIG...]
start_kubelet() {
  cat >"$state/$1.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
containerRuntimeEndpoint: unix:///run/$1/containerd.sock
podLogsDir: /var/log/$1
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: $state/plugins
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: "0%"}
$(printf '%s\n' "${@:2}")
YAML
  start kubelet --config "$state/$1.yaml" --kubeconfig "$state/$1.kubeconfig" --node-ip "$node_ip" \
    --hostname-override "$1" --root-dir "/var/lib/$1/kubelet" --cert-dir "/var/lib/$1/pki"
  wait_for 120 "$1 is ready" kubectl wait "node/$1" --for condition=Ready --timeout 0
}

# start_general_node IMAGE_DIRECTORY: a second node, which shares the first one's address and pod network.
start_general_node() {
  start_runtime general "$1"
  # A kubelet that manages pod cgroups would kill the other's pods as orphans.
  start_kubelet general 'port: 10260' 'healthzPort: 0' 'cgroupsPerQOS: false' 'enforceNodeAllocatable: []'
}

start_kube_proxy() {
  start kube-proxy --kubeconfig "$state/proxy.kubeconfig" --cluster-cidr "$pod_range" \
    --conntrack-max-per-core 0 --oom-score-adj 0
  kube_proxy=$!
}

# From here on, no Service can be reached.
stop_kube_proxy() {
  kill "$kube_proxy"
  wait "$kube_proxy" || true
  iptables --table nat --flush
  conntrack --flush 2>/dev/null
}

# start_cluster IMAGE_DIRECTORY
start_cluster() {
  make_network
  make_credentials
  start_runtime node "$1"
  start_control_plane
  start_kubelet node
  start_kube_proxy
  wait_for 60 "the controllers are running" kubectl get serviceaccount default
}

# describe_failure NAMESPACE: for when a step fails. runner-gate runs in that namespace.
describe_failure() {
  echo "--- The cluster at the failure"
  tail -n 8 /var/log/*.log | cut -c -300
  kubectl get pods --all-namespaces --output wide | head -n 30
  kubectl get events --all-namespaces --field-selector type=Warning,reason!=MissingClusterDNS | tail -n 20
  kubectl logs --namespace "$1" --selector app.kubernetes.io/name=runner-gate --prefix --tail 20
}
