template:
  bootstrap: 5

reference:
  - title: PyTorch
    contents: [pt_import, pt_is_ready, pt_seed, retorch_error]
  - title: Tensors
    contents: [pt_tensor, pt_zeros, pt_slice, pt_to]
  - title: Devices and memory
    contents: [pt_device, pt_set_device, pt_synchronize, pt_memory]
  - title: When the GPU does not work
    contents: [pt_doctor, pt_compare, pt_install]
  - title: Training
    contents: [pt_mlp, pt_fit, predict.retorch_fit, fit_verbs, pt_module, pt_class, pt_property, pt_dataset, pt_save, pt_launch]
  - title: tidymodels, workers and deployment
    contents: [pt_engine_fit, pt_pack, pt_export, model.matrix.retorch_fit]
  - title: Plain R code on the device
    contents: [pt_lift]
  - title: Likelihoods and posteriors
    contents: [pt_mle, mle_verbs, pt_sample]
  - title: Speed
    contents: [pt_compile, pt_time, pt_profile, pt_watch]
  - title: Reports
    contents: [retorch_reports]

articles:
  - title: Guides
    navbar: ~
    contents: [gpu, migrating, training, large-data, forecasting, tidymodels, deploying, likelihood, lifting, images-and-text, reports, performance]
  - title: Rules
    navbar: Rules
    contents: [meaning, rules, tensors]
