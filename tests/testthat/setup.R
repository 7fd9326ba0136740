if (is_simulated()) {
  start_simulated_device()
}
